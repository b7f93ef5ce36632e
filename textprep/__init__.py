"""The data stages of BERT and Transformer-XL, with the records that NVIDIA's scripts give."""

"""The GPU engine: PyTorch tensor operations from text to shuffled bytes. `engine.py` shows the steps."""

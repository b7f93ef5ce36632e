"""The steps from a Parquet log to blocks: its file, batches that fit in memory, and their tokens."""

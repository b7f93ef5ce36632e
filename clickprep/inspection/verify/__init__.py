"""Reading a whole dataset to find every damaged file."""

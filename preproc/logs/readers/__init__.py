"""A reader for each form of input."""

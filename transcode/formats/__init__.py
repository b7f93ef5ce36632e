"""The dataset formats. registry.py lists them, and each has a module with its `Writer` and `Reader`."""

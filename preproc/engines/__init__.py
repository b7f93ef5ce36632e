"""Engines count, rank and encode, and run the shared stages' tasks. `contract.py` says how."""

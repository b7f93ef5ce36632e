"""Seeded synthetic logs and datasets, with a planted signal."""

"""Describing a dataset: as figures, as text and as a page with plots."""

"""Describing a dataset: as figures, as text and as a page with plots."""

from clickprep.inspection.report.gather import inspect
from clickprep.inspection.report.rendering import Report

__all__ = ["Report", "inspect"]

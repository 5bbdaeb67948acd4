"""Frames of text, categories, dates and gaps, as matrices. Start at ``encoding``."""

from .column import Column, Kind
from .design import Design
from .encoding import Encoding, as_rows, surveyed

__all__ = ["Column", "Design", "Encoding", "Kind", "as_rows", "surveyed"]

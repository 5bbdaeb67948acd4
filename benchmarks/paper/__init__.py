"""Comparisons with published work."""

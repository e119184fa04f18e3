"""Metrics that score all samples together."""

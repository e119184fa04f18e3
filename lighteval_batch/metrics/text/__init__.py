"""Metrics that compare a generated text with the gold text."""

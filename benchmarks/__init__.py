"""Measurements of lighteval-batch beside other evaluation tools."""

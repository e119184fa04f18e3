"""Comparisons and reports. They read finished outputs only."""

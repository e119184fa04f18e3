"""Scores of samples and of whole tasks."""

"""Runs generated programs against tests, in a sandbox."""

"""The third stage: scores the cached answers and writes the results."""

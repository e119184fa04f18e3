"""The loop that takes a manifest through plan, work and merge, and reports on its jobs."""

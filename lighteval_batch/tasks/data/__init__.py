"""The rows of a task's dataset, from a file, a folder or the Hub."""

"""The user's own tasks, written in YAML or Python."""

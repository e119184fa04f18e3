"""From a task's name to its samples and prompts."""

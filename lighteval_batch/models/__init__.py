"""A model's files and its rules for text, read without torch and shared by all backends."""

"""The fastest path: all prompts and generations packed into one pass, with our own attention."""

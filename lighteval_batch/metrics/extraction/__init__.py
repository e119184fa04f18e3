"""Finds the final answer in a reply, and compares it with the gold."""

"""Prompt functions for a kind of task, in any language and formulation."""

"""Executors start the stages and report on them."""

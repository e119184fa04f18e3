"""Shards as Indexed Jobs."""

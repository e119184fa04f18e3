"""Shards as Slurm arrays."""

"""Manifests and model configs."""

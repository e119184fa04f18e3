"""Reads settings as the user typed them: YAML, model arguments and overrides."""

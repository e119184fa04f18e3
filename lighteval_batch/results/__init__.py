"""Results and details in lighteval's formats: their schema, writing and reading."""

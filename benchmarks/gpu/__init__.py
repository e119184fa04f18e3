"""Times the transformers backend on a GPU beside its baselines. It downloads nothing."""

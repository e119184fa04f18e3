"""How export targets are spelt. It imports nothing, since `--help` reads it."""

TARGETS = (
    "FILE.csv, FILE.parquet, FILE.md, tensorboard:FOLDER, mlflow[:EXPERIMENT] or wandb[:PROJECT]"
)

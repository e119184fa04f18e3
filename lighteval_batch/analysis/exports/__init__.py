"""Scores as a table, or in TensorBoard, MLflow or Weights & Biases."""

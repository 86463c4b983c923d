"""MLflow, as a mirror of the result files."""

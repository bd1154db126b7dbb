"""MLflow runs, rebuilt from the store."""

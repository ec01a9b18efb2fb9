"""`import mlflow`: records the runs of an MLflow tracking store as declared."""

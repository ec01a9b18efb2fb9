"""The XGBoost backend."""

"""The LightGBM backend."""

"""What the XGBoost and LightGBM backends share."""

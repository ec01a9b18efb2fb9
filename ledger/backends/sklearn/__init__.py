"""The scikit-learn backend: fits, stores, loads and replays estimators."""

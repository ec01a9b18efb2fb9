"""Metrics computed from labels, predictions and tables. The Structs that store them are in `ledger.schema`."""

"""Joins outcomes to decisions, and computes and records the monitoring results."""

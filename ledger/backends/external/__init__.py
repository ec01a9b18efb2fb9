"""Runs that trainledger did not train: a tracked custom training loop, and a declared model."""

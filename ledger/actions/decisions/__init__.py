"""Decisions on cases: making one at a time, recording those of another system, and reading all of them."""

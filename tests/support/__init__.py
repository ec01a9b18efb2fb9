"""Shared test code: the scenario builder, data factories and process helpers."""

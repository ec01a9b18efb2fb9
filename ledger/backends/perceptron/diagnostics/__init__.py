"""Diagnostics of a finished run: linear separability, margins and sensitivity to the stop epoch."""

"""Output formats: each module serializes a `Page`, worksheets or columns."""

"""The holdout split, and the encoding of parsed columns as features."""

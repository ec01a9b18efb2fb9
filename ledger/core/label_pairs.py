"""Pairs of binary labels whose positive class is inferred."""

from ledger.core.normalization import normalize_text

# Each pair is (negative label, positive label).
BINARY_LABEL_PAIRS = (("0", "1"), ("-1", "1"), ("no", "yes"), ("n", "y"), ("false", "true"), ("hayır", "evet"))
NORMALIZED_LABEL_PAIRS = [
    (normalize_text(negative), normalize_text(positive)) for negative, positive in BINARY_LABEL_PAIRS
]

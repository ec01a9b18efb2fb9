"""The trained perceptron as a `Model`."""

import json
from decimal import Decimal
from typing import override

import numpy as np

from ledger.backends.model import Explanation, Model, NativeFile, compute_column_contributions
from ledger.backends.perceptron import scoring
from ledger.core.decimals import format_decimal
from ledger.core.vectors import Mask, Vector
from ledger.schema.metrics import LinearWeights
from ledger.schema.table_metadata import Encoding
from ledger.tables.preprocessing.encoding import encode_features
from ledger.tables.table import Table


class PerceptronModel(Model):
    """The score of a row is the exact weighted sum of its features under `encoding`, plus the bias."""

    encoding: Encoding

    def __init__(self, encoding: Encoding, linear_weights: LinearWeights) -> None:
        self.encoding = encoding
        self._linear_weights = linear_weights

    @property
    @override
    def estimator(self) -> LinearWeights:
        return self._linear_weights

    @override
    def get_native_file(self) -> NativeFile:
        """Return the feature names with the exact weights and bias, as decimal strings."""
        content = {
            "features": self.encoding.list_feature_names(),
            "weights": list(map(format_decimal, self._linear_weights.weights)),
            "bias": format_decimal(self._linear_weights.bias),
        }
        data = json.dumps(content, indent=2).encode() + b"\n"
        return NativeFile(data=data, format="JSON", suffixes=(".json",), loader="json.load(open(path))")

    @override
    def compute_scores(self, table: Table) -> Vector:
        return scoring.compute_sums(encode_features(table, self.encoding), self._linear_weights)

    @override
    def predict_positive(self, table: Table, threshold: Decimal) -> Mask:
        return scoring.predict_positive(encode_features(table, self.encoding), self._linear_weights, threshold)

    @override
    def explain_row(self, table: Table, row_index: int) -> Explanation:
        features = encode_features(table.take(np.array([row_index])), self.encoding)
        values = [feature.get_decimal(0) for feature in features]
        weights, bias = self._linear_weights.weights, self._linear_weights.bias
        return compute_column_contributions(table, row_index, self.encoding, values, weights), bias

"""Exact weighted sums and predictions for many rows. This needs NumPy, but not numba."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ledger.backends.perceptron.history import encode_words
from ledger.core.decimals import EXACT, count_decimal_places, to_scaled_int
from ledger.core.vectors import ExactVector, Mask
from ledger.errors import InputError
from ledger.schema.metrics import LinearWeights

_MAX_PREDICTED_ROWS = 2**20  # Bounds the memory of the sums, of which a prediction needs only the mask.
# A chunk fits in the CPU cache.
_ROWS_PER_CHUNK = 32_768
_DIGITS_PER_CHUNK = 262_144
_FLOAT_SAFE_LIMIT = 2**1000


def compute_sums(features: Sequence[ExactVector], linear_weights: LinearWeights) -> ExactVector:
    """Return weights · inputs + bias for each row of `features`: in int64 if no sum can overflow, else in ints."""
    return _IntegerTerms(features, linear_weights).compute_exact_sums()


def predict_positive(features: Sequence[ExactVector], linear_weights: LinearWeights, threshold: Decimal) -> Mask:
    """Return, for each row of `features`, whether its exact sum is strictly above `threshold`."""
    if features and len(features[0]) > _MAX_PREDICTED_ROWS:
        masks = []
        for start in range(0, len(features[0]), _MAX_PREDICTED_ROWS):
            rows = slice(start, start + _MAX_PREDICTED_ROWS)
            batch = [ExactVector(feature.scaled_values[rows], feature.decimal_places) for feature in features]
            masks.append(predict_positive(batch, linear_weights, threshold))
        return np.concatenate(masks)
    terms = _IntegerTerms(features, linear_weights)
    shifted_bias = terms.bias - to_scaled_int(threshold, terms.decimal_places)
    sum_bound = terms.sum_bound + abs(shifted_bias)
    if terms.sum_bound < 2**63 or sum_bound >= _FLOAT_SAFE_LIMIT:
        return terms.compute_exact_sums().is_above(threshold)
    estimates = terms.compute_native_sums(shifted_bias, np.float64)
    is_positive: Mask = estimates > 0
    # A term has at most len(features) + 3 roundings of 2**-53. Doubling covers their products and the bound's own.
    uncertain_rows = np.flatnonzero(np.abs(estimates) <= float(sum_bound) * (len(features) + 3) * 2.0**-52)
    if len(uncertain_rows):
        exact_sums = compute_sums([feature.take(uncertain_rows) for feature in features], linear_weights)
        is_positive[uncertain_rows] = exact_sums.is_above(threshold)
    return is_positive


class _IntegerTerms:
    """sum × 10**decimal_places = bias + Σ weight × scaled value, in integers. No partial sum exceeds `sum_bound`."""

    def __init__(self, features: Sequence[ExactVector], linear_weights: LinearWeights) -> None:
        weights, bias = linear_weights.weights, linear_weights.bias
        if not features or len(features) != len(weights):
            raise InputError(
                f"Scoring needs at least one feature and one weight per feature, got {len(weights)} weights for "
                f"{len(features)} features."
            )
        coefficients = [
            weight.scaleb(-feature.decimal_places, EXACT) for weight, feature in zip(weights, features, strict=True)
        ]
        self.row_count, self.decimal_places = len(features[0]), max(map(count_decimal_places, [*coefficients, bias]))
        self.bias = to_scaled_int(bias, self.decimal_places)
        self.sum_bound = abs(self.bias)
        self.weighted_columns: list[tuple[int, NDArray[Any]]] = []
        for coefficient, feature in zip(coefficients, features, strict=True):
            if coefficient and (max_input := feature.compute_max_magnitude()):
                weight, values = to_scaled_int(coefficient, self.decimal_places), feature.scaled_values
                can_downcast = values.dtype == object and max_input < 2**63
                self.weighted_columns.append((weight, values.astype(np.int64) if can_downcast else values))
                self.sum_bound += abs(weight) * max_input

    def compute_exact_sums(self) -> ExactVector:
        if self.sum_bound < 2**63:
            return ExactVector(self.compute_native_sums(self.bias, np.int64), self.decimal_places)
        native_columns = [(weight, values) for weight, values in self.weighted_columns if values.dtype != object]
        sums = np.fromiter(self._iter_multiword_sums(native_columns), dtype=object, count=self.row_count)
        for weight, values in self.weighted_columns:
            if values.dtype == object:
                sums += values * weight
        return ExactVector(sums, self.decimal_places)

    def compute_native_sums(self, bias: int, dtype: type[np.int64 | np.float64]) -> NDArray[Any]:
        """Return `bias` + Σ weight × scaled value for each row, computed in `dtype`."""
        sums = np.full(self.row_count, dtype(bias))
        weights, buffer = [dtype(weight) for weight, _ in self.weighted_columns], np.empty(_ROWS_PER_CHUNK, dtype)
        for start in range(0, self.row_count, _ROWS_PER_CHUNK):
            chunk = sums[start : start + _ROWS_PER_CHUNK]
            for weight, (_, values) in zip(weights, self.weighted_columns, strict=True):
                inputs = values[start : start + _ROWS_PER_CHUNK]
                chunk += np.multiply(inputs, weight, out=buffer[: len(chunk)], dtype=dtype, casting="unsafe")
        return sums

    def _iter_multiword_sums(self, weighted_columns: list[tuple[int, NDArray[Any]]]) -> Iterator[int]:
        """Yield each row's sum over `weighted_columns`, by long multiplication in base 2**16 as one matrix product.

        A product of two digits is below 2**32, so float64 adds up to 2**21 of them without rounding. Negative weights
        and the results are in two's complement, in enough words for any sum up to `sum_bound`.
        """
        word_count = (self.sum_bound.bit_length() + 64) // 64
        factors, digit_columns = [self.bias], []
        for weight, values in weighted_columns:
            little_endian = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
            is_multidigit = values.itemsize > 2
            digits = little_endian.view("<u2").reshape(self.row_count, -1).T if is_multidigit else little_endian[None]
            is_top_digit_signed = values.dtype.kind == "i" and is_multidigit
            digit_columns += [*digits[:-1], digits[-1].view("<i2") if is_top_digit_signed else digits[-1]]
            factors += [weight << 16 * digit_index for digit_index in range(len(digits))]
        factor_digits = np.frombuffer(encode_words(factors, word_count + 1), "<u2").reshape(len(factors), -1)
        matrix = factor_digits[:, : 4 * word_count].T.astype(np.float64)
        chunk_size = max(1024, _DIGITS_PER_CHUNK // len(factors))
        inputs = np.ones((len(factors), min(chunk_size, self.row_count)))
        for start in range(0, self.row_count, chunk_size):
            row_count = min(chunk_size, self.row_count - start)
            for index, digit_column in enumerate(digit_columns, 1):
                inputs[index, :row_count] = digit_column[start : start + row_count]
            product = (matrix @ inputs[:, :row_count]).astype(np.int64)
            for digit_index in range(1, len(product)):
                product[digit_index] += product[digit_index - 1] >> 16
            encoded_sums = np.ascontiguousarray(product.T, "<u2").view(f"V{8 * word_count}").ravel().tolist()
            yield from [int.from_bytes(encoded_sum, "little", signed=True) for encoded_sum in encoded_sums]

import hashlib
from decimal import Decimal

import numpy as np
import pytest

from ledger.backends.array_codec import pack_weights, to_decimal_vector, unpack_weights
from ledger.errors import EvidenceError, InputError


class Tensor:
    """A stub of a PyTorch tensor, whose `numpy` works only after `detach`."""

    def __init__(self, values, is_attached=True):
        self.values, self.is_attached, self.ndim = np.asarray(values), is_attached, np.ndim(values)

    def detach(self):
        return Tensor(self.values, is_attached=False)

    def cpu(self):
        return self

    def numpy(self):
        assert not self.is_attached
        return self.values


class Network:
    def state_dict(self):
        return {"fc.weight": Tensor([[1.0, 2.0]]), "fc.bias": Tensor([3.0]), "steps": Tensor(4)}


def test_pack_weights_copies_values():
    weights = np.array([0.5, 0.3], dtype=np.float32)
    summary, packed = pack_weights(weights)
    weights += 1
    np.testing.assert_array_equal(unpack_weights(packed)["weights"], np.float32([0.5, 0.3]), strict=True)
    assert (summary.shapes, summary.sha256) == (((2,),), hashlib.sha256(packed).hexdigest())


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ([[1, 2], [3, 4]], {"weights": [[1, 2], [3, 4]]}),
        ([np.ones(2), np.zeros(2)], {"0": [1, 1], "1": [0, 0]}),
        ([[1, 2], [3]], {"0": [1, 2], "1": [3]}),
        ({"layer": {"w": [1, 2], "b": 0.5}}, {"layer.w": [1, 2], "layer.b": 0.5}),
        (Network(), {"fc.weight": [[1, 2]], "fc.bias": [3], "steps": 4}),
        (iter([Tensor([1.0]), Tensor([2.0])]), {"0": [1], "1": [2]}),
    ],
)
def test_pack_weights_preserves_names_and_shapes(weights, expected):
    assert {name: array.tolist() for name, array in unpack_weights(pack_weights(weights)[1]).items()} == expected


def test_digest_is_independent_of_memory_layout_and_byte_order():
    matrix = np.arange(6.0).reshape(2, 3)
    assert pack_weights(matrix) == pack_weights(np.asfortranarray(matrix)) == pack_weights(matrix.astype(">f8"))


@pytest.mark.parametrize("weights", ["zeros", None, [], {}, object(), [1, "a"], {"w": None}])
def test_pack_weights_rejects_empty_or_non_numeric_weights(weights):
    with pytest.raises(InputError, match="weights") as raised:
        pack_weights(weights, "initial_weights")
    assert raised.value.parameter == "initial_weights"


def test_unpack_weights_rejects_corrupt_bytes():
    packed = pack_weights([1.0, 2.0])[1]
    for corrupt in (b"", packed[:-1], packed + b"0", packed.replace(b"<f8", b"|O8")):
        with pytest.raises(EvidenceError):
            unpack_weights(corrupt)


def test_to_decimal_vector_accepts_only_one_short_finite_vector():
    for vector in ([0.1, 2], np.float32([0.1, 2]), Tensor([0.1, 2]), (Decimal("0.1"), 2)):
        assert to_decimal_vector(vector) == (Decimal("0.1"), 2)
    for unlistable in (
        [np.nan],
        np.zeros(10_001),
        np.zeros((2, 2)),
        {"w": [1]},
        "12",
        [],
        1.0,
        np.array([1j]),
        Network(),
    ):
        assert to_decimal_vector(unlistable) is None

"""Stores models as skops files. Every type name in a file is checked against the allowlist before skops reads it."""

import copy
import io
import json
import zipfile
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
lazy from skops.io import dumps, loads

from ledger.backends.sklearn import allowlist
from ledger.backends.sklearn.families import import_object
from ledger.backends.sklearn.fit_warnings import ignore_warnings
from ledger.backends.sklearn.introspection import (
    TREE_CLASS,
    collect_reachable_objects,
    get_class_name,
    get_traits,
    iter_components,
)
from ledger.backends.sklearn.model_validation import rebuild_search_trees, validate_model
from ledger.backends.sklearn.predictor import Predictor, summarize_error
from ledger.backends.typed_json import contains_secret, get_distribution_name
from ledger.errors import UnavailableError

# A column with more categories than this may identify people.
MAX_ANONYMOUS_CATEGORIES = 50
_MIN_SKOPS_PROTOCOL = 2
_MAX_RANGE_LENGTH = 1_000_000

# The types that each skops loader may construct. An unlisted loader, as for bound methods, may construct none.
_TYPES_BY_LOADER: Mapping[str, frozenset[str]] = frozendict(
    {
        "ObjectNode": allowlist.CLASSES
        | allowlist.INTERNAL_CLASSES
        | allowlist.SPLINE_CLASSES
        | allowlist.PREFITTED_CLASSES,
        "FunctionNode": allowlist.FUNCTIONS | allowlist.INTERNAL_FUNCTIONS,
        "PartialNode": frozenset({"functools.partial"}),
        "TypeNode": allowlist.TYPES | {"sklearn.model_selection.KFold", "sklearn.model_selection.StratifiedKFold"},
        "LossNode": allowlist.LOSSES,
        "NdArrayNode": frozenset({"numpy.ndarray"} | {name for name in allowlist.TYPES if name.startswith("numpy.")}),
        "DictNode": frozenset({"builtins.dict", "collections.OrderedDict", "sklearn.utils.Bunch"}),
        "SparseMatrixNode": frozenset(
            f"scipy.sparse.{name}" for name in ("csr_matrix", "csr_array", "csc_matrix", "csc_array")
        ),
        "TreeNode": frozenset({TREE_CLASS}),
        "MaskedArrayNode": frozenset({"numpy.ma.MaskedArray"}),
        "RandomStateNode": frozenset({"numpy.random.RandomState"}),
        "RandomGeneratorNode": frozenset({"numpy.random.Generator"}),
        "DTypeNode": frozenset({"numpy.dtype"}),
        "JsonNode": frozenset({"builtins.str"}),
        "ListNode": frozenset({"builtins.list"}),
        "TupleNode": frozenset({"builtins.tuple"}) | allowlist.NAMED_TUPLES,
        "SetNode": frozenset({"builtins.set"}),
        "SliceNode": frozenset({"builtins.slice"}),
    }
)


def dump_model(estimator: Any) -> bytes:
    """Serialize the fitted `estimator` as a skops file.

    Raises:
        UnavailableError: The file could not be loaded again, or a parameter contains a secret.
    """
    for component in iter_components(estimator):
        allowlist.import_trusted(get_class_name(component), allowlist.CLASSES | allowlist.PREFITTED_CLASSES)
    if contains_secret(estimator):
        raise UnavailableError("a parameter contains a secret, which the model file would contain too")
    try:
        model: bytes = dumps(_replace_unstorable_values(estimator))
    except Exception as error:
        raise UnavailableError(f"skops cannot write it: {error}") from error
    _validate_archive(model)
    try:
        validate_model(estimator)
    except Exception as error:
        raise UnavailableError(f"it could not be loaded again: {summarize_error(error)}") from error
    return model


def load_predictor(
    model: bytes, positive_index: int | None = None, config: Mapping[str, object] = frozendict()
) -> Predictor:
    """Deserialize and validate the skops file `model`. The other arguments are those of `Predictor`.

    Raises:
        UnavailableError: `model` is corrupt or inconsistent, or names a type outside the allowlist.
    """
    try:
        type_names = _validate_archive(model)
        # The record lists the library versions, so scikit-learn's version mismatch warning is redundant.
        with ignore_warnings():
            estimator = loads(model, trusted=sorted(type_names))
            allowlist.import_trusted(get_class_name(estimator), allowlist.CLASSES | allowlist.PREFITTED_CLASSES)
            validate_model(estimator)
            rebuild_search_trees(estimator)
            return Predictor(estimator, positive_index, config)
    except Exception as error:  # Corrupt bytes can raise any exception.
        raise UnavailableError(
            f"The stored model cannot be loaded: {summarize_error(error)}. Its record can still be read and verified."
        ) from error


def contains_rows(estimator: Any, row_count: int) -> bool:
    """Return whether `estimator`, fitted on `row_count` rows, may contain row data.

    The result is False only if every component is known to retain no row, and no array has an item per row.
    """
    max_categories = min(MAX_ANONYMOUS_CATEGORIES, row_count // 2)
    for value in collect_reachable_objects(estimator):
        if isinstance(value, np.ndarray):
            if value.shape[:1] == (row_count,) and value.dtype != np.uint32:  # A uint32 array is RNG state.
                return True
        elif callable(getattr(value, "fit", None)):  # A metadata request has an attribute of that name.
            traits, name = get_traits(value), get_class_name(value)
            if traits.holds_rows if traits else name not in allowlist.AGGREGATING_CLASSES | allowlist.INTERNAL_CLASSES:
                return True
            if any(len(categories) > max_categories for categories in getattr(value, "categories_", ())):
                return True
    return False


def _replace_unstorable_values(estimator: Any) -> Any:
    """Return `estimator`, or a copy without the values that are not on the allowlist and that prediction can spare.

    A pandas column selector or a range becomes a list. Metadata requests and distributions only affect `fit`.
    """
    replacements_by_id: dict[int, Any] = {}
    for value in (values := collect_reachable_objects(estimator)):
        if isinstance(value, pd.Index | pd.Series):
            replacements_by_id[id(value)] = value.tolist()
        elif distribution_name := get_distribution_name(value):
            replacements_by_id[id(value)] = distribution_name
        elif (requests := getattr(value, "__dict__", {}).get("_metadata_request")) is not None:
            replacements_by_id[id(requests)] = None
    if not replacements_by_id and not any(isinstance(value, range) for value in values):
        return estimator
    estimator = copy.deepcopy(estimator, memo=replacements_by_id)
    for value in collect_reachable_objects(estimator):  # deepcopy does not look a range up in its memo.
        if isinstance(value, list):
            value[:] = map(_expand_range, value)
        elif isinstance(value, dict) or hasattr(value, "fit"):
            fields = value if isinstance(value, dict) else getattr(value, "__dict__", {})
            fields.update({key: _expand_range(item) for key, item in fields.items()})
    return estimator


def _expand_range(value: Any) -> Any:
    """Return a range as a list, and any other `value` unchanged. Only a search has a very long one: it becomes text."""
    if not isinstance(value, range):
        return value
    return repr(value) if value[_MAX_RANGE_LENGTH:] else list(value)


def _validate_archive(model: bytes) -> set[str]:
    """Return the type names in the skops file `model`, after checking that each is allowed for its loader."""
    references = set()

    def collect_reference(node: dict[str, Any]) -> dict[str, Any]:
        if isinstance(loader := node.get("__loader__"), str):
            references.add((loader, node["__module__"], node["__class__"]))
        return node

    with zipfile.ZipFile(io.BytesIO(model)) as archive:
        if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
            raise UnavailableError("it is compressed, and trainledger writes only uncompressed skops files")
        schema = json.loads(archive.read("schema.json"), object_hook=collect_reference)
    if schema["protocol"] < _MIN_SKOPS_PROTOCOL:
        raise UnavailableError(f"its skops protocol is {schema['protocol']}, and the minimum is {_MIN_SKOPS_PROTOCOL}")
    for loader, module, name in sorted(references):
        if not _is_trusted(loader, module, name):
            raise UnavailableError(f"{module}.{name} is not on the fixed list of trusted types")
    return {f"{module}.{name}" for _, module, name in references}


@cache
def _is_trusted(loader: str, module: str, name: str) -> bool:
    """Return whether `module` defines a type called `name` that is allowed for `loader`.

    A skops file names the private module that defines a class, while the allowlist has its public path.
    """
    candidates = (path for path in _TYPES_BY_LOADER.get(loader, ()) if path.rpartition(".")[2] == name)
    return any(import_object(path).__module__ == module for path in candidates)

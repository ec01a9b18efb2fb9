"""Loads LightGBM's text model format from untrusted bytes.

The native parser trusts every count, offset and index. So the text must match the exact layout that LightGBM writes,
which leaves no line that the two parsers could read differently, and the numbers in it must be consistent.
"""

import re

lazy import lightgbm

from ledger.backends.structure_checks import (
    MAX_OUTPUT_COUNT,
    require_condition,
    validate_edges,
    validate_indices,
    validate_offsets,
)
from ledger.errors import EvidenceError

_COUNT = r"[0-9]{1,9}+"
_INTEGER = rf"-?{_COUNT}"
_FLOAT = r"-?(?:[0-9]{1,20}+(?:\.[0-9]{1,30}+)?+(?:e[-+][0-9]{1,3}+)?+|inf|nan)"


def _build_lines_pattern(**item_patterns: str) -> str:
    """Return the pattern of one `name=item item ...` line for each keyword, with a group of that name."""
    return "".join(rf"{name}=(?P<{name}> *+(?:{item}(?: ++|(?=\n)))*+)\n" for name, item in item_patterns.items())


_HEADER = re.compile(
    rf"tree\nversion=v4\nnum_class=(?P<num_class>{_COUNT})\nnum_tree_per_iteration=(?P=num_class)\n"
    rf"label_index={_COUNT}\nmax_feature_idx=(?P<max_feature_idx>{_COUNT})\n"
    rf"(?:objective=(?P<objective>[a-z_12]++)(?: num_class:(?P<objective_classes>(?P=num_class)))?"
    rf"(?: sigmoid:{_FLOAT}| sqrt)?\n)?(?:average_output\n)?feature_names=(?P<feature_names>.*+)\n"
    rf"(?:{_build_lines_pattern(monotone_constraints=_INTEGER)})?feature_infos=[-+.:\[\] 0-9a-z]*+\n"
    rf"(?P<tree_sizes>tree_sizes=[0-9 ]*+\n)\n"
)
_TREE = re.compile(
    rf"Tree={_COUNT}\nnum_leaves=(?P<num_leaves>{_COUNT})\nnum_cat=(?P<num_cat>{_COUNT})\n"
    + _build_lines_pattern(split_feature=_COUNT, split_gain=_FLOAT, threshold=_FLOAT, decision_type="[0-9]{1,2}+")
    + _build_lines_pattern(left_child=_INTEGER, right_child=_INTEGER)
    + _build_lines_pattern(leaf_value=_FLOAT, leaf_weight=_FLOAT, leaf_count=_INTEGER)
    + _build_lines_pattern(internal_value=_FLOAT, internal_weight=_FLOAT, internal_count=_INTEGER)
    + f"(?:{_build_lines_pattern(cat_boundaries=_COUNT, cat_threshold='[0-9]{1,10}+')})?"
    + r"is_linear=(?:0\n|1\n"
    + _build_lines_pattern(leaf_const=_FLOAT, num_features=_COUNT, leaf_features=_COUNT, leaf_coeff=_FLOAT)
    + rf")shrinkage={_FLOAT}\n\n\n"
)
_FOOTER = re.compile(
    r"end of trees\n\nfeature_importances:\n(?:.+=[0-9]++\n)*+"
    r"(?:\nparameters:\n(?:\[[a-z_0-9]++: .*\]\n)*+\nend of parameters\n)?\npandas_categorical:(?:null|\[.*\])\n"
)
_EXTERNAL_PARAMETER = re.compile(r"^\[(data|valid|machines|machine_list_filename|parser_config_file): .+\]$", re.M)
# Only training reads these files, so a model that names one is valid without the name.
_TRAINING_FILE_PARAMETER = re.compile(r"^\[forced(?:splits|bins)_filename: .*\n", re.M)
_SPLIT_ARRAYS = (
    *("split_feature", "split_gain", "threshold", "decision_type", "left_child", "right_child"),
    *("internal_value", "internal_weight", "internal_count"),
)


def load_booster(data: bytes) -> lightgbm.Booster:
    """Return the booster that `Booster.model_to_string()` serialized as the UTF-8 text `data`.

    Raises:
        EvidenceError: `data` is not a consistent model, or it names a data file, a parser or a host.
    """
    try:
        return lightgbm.Booster(model_str=_sanitize_model(data.decode()))
    except (ValueError, RecursionError, lightgbm.basic.LightGBMError) as error:
        raise EvidenceError(f"The LightGBM model is invalid: {str(error).partition('\n')[0]:.200}.") from None


def _sanitize_model(text: str) -> str:
    """Validate `text`, and return it without the names of training files and without `tree_sizes`.

    With `tree_sizes` LightGBM would parse from those offsets, in threads whose errors abort the process.
    """
    require_condition("\0" not in text and "\r" not in text, "it contains a NUL or a carriage return")
    if not (header := _HEADER.match(text)):
        raise ValueError("its header is malformed")
    class_count, feature_count = int(header["num_class"]), int(header["max_feature_idx"]) + 1
    require_condition(0 < class_count <= MAX_OUTPUT_COUNT, f"num_class is {class_count}")
    require_condition(header["feature_names"].count(" ") + 1 == feature_count, "feature_names has the wrong length")
    require_condition(
        header["objective"] is None
        or (header["objective_classes"] is not None if "multiclass" in header["objective"] else class_count == 1),
        "the objective has another num_class",
    )
    offset, tree_count = header.end(), 0
    while tree := _TREE.match(text, offset):
        _validate_tree(tree, feature_count)
        offset, tree_count = tree.end(), tree_count + 1
    require_condition(_FOOTER.fullmatch(text, offset), f"the text after {tree_count} trees is malformed")
    require_condition(
        tree_count == len(header["tree_sizes"].partition("=")[2].split()) and tree_count % class_count == 0,
        "the tree counts are inconsistent",
    )
    if parameter := _EXTERNAL_PARAMETER.search(text, offset):
        raise ValueError(f"the parameter {parameter[1]} names a file or a host")
    footer = _TRAINING_FILE_PARAMETER.sub("", text[offset:])
    return text[: header.start("tree_sizes")] + text[header.end("tree_sizes") : offset] + footer


def _parse_integers(tree: re.Match[str], name: str) -> list[int]:
    return list(map(int, (tree[name] or "").split()))


def _validate_lengths(tree: re.Match[str], expected_length: int, *names: str) -> None:
    for name in names:
        require_condition(len((tree[name] or "").split()) == expected_length, f"{name} has the wrong length")


def _validate_tree(tree: re.Match[str], feature_count: int) -> None:
    leaf_count = int(tree["num_leaves"])
    split_count = leaf_count - 1
    _validate_lengths(tree, split_count, *_SPLIT_ARRAYS)
    _validate_lengths(tree, leaf_count, "leaf_value", "leaf_count")
    if split_count:
        _validate_lengths(tree, leaf_count, "leaf_weight")
    validate_indices(_parse_integers(tree, "split_feature"), feature_count, "split_feature")
    children = list(zip(_parse_integers(tree, "left_child"), _parse_integers(tree, "right_child"), strict=True))
    require_condition(all(max(pair) < split_count for pair in children), "a child is not a node of its tree")
    # A negative child is the leaf ~child. The leaves are numbered here after the splits.
    edges = (
        (node, child if child >= 0 else split_count + ~child) for node, pair in enumerate(children) for child in pair
    )
    validate_edges(edges, split_count + leaf_count)
    _validate_categorical_splits(tree)
    if tree["leaf_const"] is not None:
        _validate_lengths(tree, leaf_count, "leaf_const", "num_features")
        _validate_lengths(tree, sum(_parse_integers(tree, "num_features")), "leaf_features", "leaf_coeff")
        validate_indices(_parse_integers(tree, "leaf_features"), feature_count, "leaf_features")


def _validate_categorical_splits(tree: re.Match[str]) -> None:
    """The threshold of a categorical split, which has an odd `decision_type`, is an index into `cat_boundaries`."""
    bitset_count = int(tree["num_cat"])
    splits = zip(tree["threshold"].split(), _parse_integers(tree, "decision_type"), strict=True)
    bitset_indices = [int(threshold) for threshold, decision_type in splits if decision_type & 1]
    validate_indices(bitset_indices, bitset_count, "threshold")
    if bitset_count:
        boundaries = _parse_integers(tree, "cat_boundaries")
        _validate_lengths(tree, bitset_count + 1, "cat_boundaries")
        _validate_lengths(tree, boundaries[-1], "cat_threshold")
        validate_offsets(boundaries, boundaries[-1], "cat_boundaries")

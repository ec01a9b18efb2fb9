"""Loads XGBoost's JSON model format from untrusted bytes.

The native library follows the indices and counts of a model without bounds checks, so they are all checked first.
Unknown keys are rejected, because a newer library could act on them.
"""

import json
from itertools import accumulate
from typing import Annotated, Any, Literal

import msgspec
lazy import xgboost

from ledger.backends.structure_checks import (
    MAX_OUTPUT_COUNT,
    require_condition,
    validate_edges,
    validate_indices,
    validate_offsets,
)
from ledger.errors import EvidenceError

MAX_FEATURE_COUNT = 2**24
MAX_CATEGORY_CODE = 2**24  # XGBoost's own limit. A split allocates one bit for each code up to its highest.
_DELETED_NODE_FEATURE = 2**31 - 1

type _Count = Annotated[str, msgspec.Meta(pattern=r"\A[0-9]{1,9}\Z")]


class _Section(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """A JSON object of the model, with the keys that XGBoost writes."""


class _TreeParameters(_Section):
    num_deleted: _Count
    num_feature: _Count
    num_nodes: _Count
    size_leaf_vector: _Count


class _Tree(_Section):
    id: int
    tree_param: _TreeParameters
    left_children: list[int]
    right_children: list[int]
    parents: list[int]
    split_indices: list[int]
    split_conditions: list[float]
    split_type: list[Literal[0, 1]]
    default_left: list[Literal[0, 1]]
    base_weights: list[float]
    loss_changes: list[float]
    sum_hessian: list[float]
    categories: list[int]
    categories_nodes: list[int]
    categories_segments: list[int]
    categories_sizes: list[int]
    leaf_weights: list[float] = []


class _CategoryColumn(_Section):
    """The categories of one feature: UTF-8 bytes with `offsets`, or numbers of a `type`."""

    values: list[int | float]
    offsets: list[int] | None = None
    type: int | None = None


class _CategoryEncoding(_Section):
    enc: list[_CategoryColumn]
    feature_segments: list[int]
    sorted_idx: list[int]


class _ForestParameters(_Section):
    num_parallel_tree: _Count
    num_trees: _Count


class _Forest(_Section):
    gbtree_model_param: _ForestParameters
    trees: list[_Tree]
    tree_info: list[int]
    iteration_indptr: list[int]
    cats: _CategoryEncoding
    weight_drop: list[float] | None = None


class _TreeBooster(_Section, tag_field="name", tag="gbtree"):
    model: _Forest
    weight_drop: list[float] | None = None


class _LinearModel(_Section):
    weights: list[float]
    boosted_rounds: Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class _LinearBooster(_Section, tag_field="name", tag="gblinear"):
    model: _LinearModel


class _LearnerParameters(_Section):
    base_score: Annotated[str, msgspec.Meta(pattern=r"\A\[[-+.,0-9A-Za-z]*\]\Z")]
    boost_from_average: _Count
    num_class: _Count
    num_feature: _Count
    num_target: _Count


class _Learner(_Section):
    attributes: dict[str, str]
    feature_names: list[str]
    feature_types: list[str]
    gradient_booster: _TreeBooster | _LinearBooster
    learner_model_param: _LearnerParameters
    objective: dict[str, str | dict[str, str] | list[float]]


class _Model(_Section):
    learner: _Learner
    version: tuple[int, int, int]


def load_booster(data: bytes) -> xgboost.Booster:
    """Return the booster that `Booster.save_raw("json")` serialized as `data`.

    Raises:
        EvidenceError: `data` is not a consistent model.
    """
    try:
        require_condition(data.startswith(b'{"'), "it is not a JSON object")  # XGBoost selects its parser by this.
        # Unlike msgspec, the json module accepts the NaN and Infinity that XGBoost writes.
        model = msgspec.convert(json.loads(data.decode(), object_pairs_hook=_build_unique_mapping), _Model)
        require_condition(model.version >= (3, 1, 0), "its version is older than 3.1")
        _validate_learner(model.learner)
        booster = xgboost.Booster(model_file=bytearray(data))
        booster.num_boosted_rounds()  # Applies the configuration, which XGBoost otherwise checks at the first use.
    except (ValueError, RecursionError) as error:  # Includes XGBoostError and msgspec.ValidationError.
        raise EvidenceError(f"The XGBoost model is invalid: {str(error).partition('\n')[0]:.200}.") from None
    return booster


def _build_unique_mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Reject duplicate keys, of which XGBoost's parser could read another than the one that was validated."""
    mapping = dict(pairs)
    require_condition(len(mapping) == len(pairs), "an object has a duplicate key")
    return mapping


def _validate_learner(learner: _Learner) -> None:
    parameters, booster = learner.learner_model_param, learner.gradient_booster
    feature_count, class_count = int(parameters.num_feature), int(parameters.num_class)
    target_count = int(parameters.num_target)
    output_count = max(class_count, target_count)
    require_condition(0 < feature_count <= MAX_FEATURE_COUNT, f"num_feature is {feature_count}")
    require_condition(
        target_count > 0 and output_count <= MAX_OUTPUT_COUNT and min(class_count, target_count) <= 1,
        f"num_class is {class_count} and num_target is {target_count}",
    )
    require_condition(parameters.base_score.count(",") + 1 == output_count, "base_score has the wrong length")
    for names in (learner.feature_names, learner.feature_types):
        require_condition(len(names) in (0, feature_count), "feature_names or feature_types has the wrong length")
    _validate_objective(learner.objective, class_count, output_count)
    if isinstance(booster, _LinearBooster):
        weight_count = (feature_count + 1) * output_count
        require_condition(len(booster.model.weights) == weight_count, "weights has the wrong length")
        return
    for weights in (booster.weight_drop, booster.model.weight_drop):
        require_condition(weights is None or len(weights) == len(booster.model.trees), "weight_drop is inconsistent")
    _validate_forest(booster.model, feature_count, output_count)


def _validate_objective(objective: dict[str, Any], class_count: int, output_count: int) -> None:
    """Require the parameters that size the objective's transformation to agree with the model's outputs."""
    for section in objective.values():
        for name, value in section.items() if isinstance(section, dict) else ():
            # XGBoost parses a list-valued parameter with its recursive JSON parser.
            require_condition(value.count("[") <= 1 and "{" not in value, f"the objective's {name} is nested")
            if name == "num_class":
                require_condition(value == str(class_count) != "0", "the objective has another num_class")
            elif name in ("quantile_alpha", "expectile_alpha"):
                require_condition(value.count(",") + 1 == output_count, f"{name} has the wrong length")


def _validate_forest(forest: _Forest, feature_count: int, output_count: int) -> None:
    tree_count = len(forest.trees)
    require_condition(
        int(forest.gbtree_model_param.num_trees) == len(forest.tree_info) == tree_count
        and forest.iteration_indptr[-1:] == [tree_count]
        and [tree.id for tree in forest.trees] == list(range(tree_count)),
        "the tree counts are inconsistent",
    )
    validate_offsets(forest.iteration_indptr, tree_count, "iteration_indptr")
    validate_indices(forest.tree_info, output_count, "tree_info")
    _validate_category_encoding(forest.cats, feature_count)
    for tree, output_index in zip(forest.trees, forest.tree_info, strict=True):
        leaf_size = int(tree.tree_param.size_leaf_vector)
        require_condition(leaf_size == 1 or (leaf_size, output_index) == (output_count, 0), "size_leaf_vector is wrong")
        _validate_nodes(tree, feature_count, leaf_size)
        _validate_categorical_splits(tree)


def _validate_nodes(tree: _Tree, feature_count: int, leaf_size: int) -> None:
    node_count = int(tree.tree_param.num_nodes)
    arrays = (
        *(tree.left_children, tree.right_children, tree.parents, tree.split_indices, tree.split_conditions),
        *(tree.split_type, tree.default_left, tree.loss_changes, tree.sum_hessian),
    )
    require_condition(
        node_count > 0
        and all(len(array) == node_count for array in arrays)
        and len(tree.base_weights) == node_count * leaf_size
        and int(tree.tree_param.num_feature) == feature_count,
        f"the array lengths of tree {tree.id} are inconsistent",
    )
    splits = [(node, left) for node, left in enumerate(tree.left_children) if left != -1]
    validate_edges(((node, child) for node, left in splits for child in (left, left + 1)), node_count)
    validate_indices([tree.split_indices[node] for node, _ in splits], feature_count, "split_indices")
    validate_indices(tree.parents[1:], node_count, "parents")
    # Pruning leaves deleted nodes in the arrays. Every other node must be reachable.
    deleted_count = tree.split_indices.count(_DELETED_NODE_FEATURE)
    require_condition(
        tree.parents[0] == (2**31 - 1 if leaf_size == 1 else -1)
        and int(tree.tree_param.num_deleted) == deleted_count == node_count - 2 * len(splits) - 1
        and all(
            tree.right_children[node] == left + 1 and tree.parents[left] == tree.parents[left + 1] == node
            for node, left in splits
        ),
        f"the nodes of tree {tree.id} are inconsistent",
    )
    leaf_links = [right for left, right in zip(tree.left_children, tree.right_children, strict=True) if left == -1]
    if leaf_size == 1:
        require_condition(set(leaf_links) == {-1} and not tree.leaf_weights, "a leaf has a right child")
    else:  # The right child of a vector leaf is an index into leaf_weights.
        require_condition(len(tree.leaf_weights) == len(leaf_links) * leaf_size, "leaf_weights has the wrong length")
        validate_indices(leaf_links, len(leaf_links), "right_children")


def _validate_categorical_splits(tree: _Tree) -> None:
    offsets = [0, *accumulate(tree.categories_sizes)]
    require_condition(
        tree.categories_nodes == [node for node, split_type in enumerate(tree.split_type) if split_type]
        and len(tree.categories_nodes) == len(tree.categories_sizes)
        and all(size > 0 for size in tree.categories_sizes)
        and offsets == [*tree.categories_segments, len(tree.categories)],
        f"the categorical splits of tree {tree.id} are inconsistent",
    )
    validate_indices(tree.categories, MAX_CATEGORY_CODE, "categories")


def _validate_category_encoding(encoding: _CategoryEncoding, feature_count: int) -> None:
    if not (encoding.enc or encoding.feature_segments or encoding.sorted_idx):
        return
    require_condition(len(encoding.enc) == feature_count, "cats has the wrong length")
    segments = [0]
    for column in encoding.enc:
        require_condition((column.offsets is None) != (column.type is None), "a column of cats has no single type")
        if column.offsets:
            validate_offsets(column.offsets, len(column.values), "offsets")
        category_count = len(column.values) if column.offsets is None else max(len(column.offsets) - 1, 0)
        segments.append(segments[-1] + category_count)
        validate_indices(encoding.sorted_idx[segments[-2] : segments[-1]], category_count, "sorted_idx")
    is_consistent = encoding.feature_segments == segments and len(encoding.sorted_idx) == segments[-1]
    require_condition(is_consistent, "feature_segments is inconsistent")

"""The checks that the validators of XGBoost and LightGBM models share. A failed check raises ValueError."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

# Both libraries recurse over a tree for per-feature contributions, with memory that is quadratic in its depth.
MAX_TREE_DEPTH = 2_000
MAX_OUTPUT_COUNT = 65_536


def require_condition(condition: object, violation: str) -> None:
    """Raise ValueError with the message `violation` unless `condition` is true."""
    if not condition:
        raise ValueError(violation)


def validate_indices(indices: Sequence[float], stop: int, name: str) -> None:
    """Require every item of the array `name` to be at least 0 and less than `stop`."""
    require_condition(all(0 <= index < stop for index in indices), f"{name} has a value outside [0, {stop})")


def validate_offsets(offsets: Sequence[int], value_count: int, name: str) -> None:
    """Require the array `name` to ascend from 0 to at most `value_count`."""
    is_ascending = all(start <= stop for start, stop in pairwise(offsets))
    is_valid = offsets and offsets[0] == 0 and is_ascending and offsets[-1] <= value_count
    require_condition(is_valid, f"{name} does not ascend from 0 to at most {value_count}")


def validate_edges(edges: Iterable[tuple[int, int]], node_count: int) -> None:
    """Require the (parent, child) pairs `edges`, ordered by parent, to form one tree with the root 0."""
    depths = {0: 0}
    for parent, child in edges:
        if parent not in depths or child in depths or not parent < child < node_count:
            raise ValueError(f"node {parent} has the invalid child {child}")
        depths[child] = depths[parent] + 1
    require_condition(max(depths.values()) <= MAX_TREE_DEPTH, f"a tree is deeper than {MAX_TREE_DEPTH:,} levels")

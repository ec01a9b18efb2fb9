"""The Merkle tree of RFC 9162, section 2.1.

Leaves are numbered from 1. A node (end, level) is the complete subtree of 2**level leaves whose last leaf is `end`.
A proof is the hashes of a list of leaf spans, so the prover and the verifier share the function that lists the spans.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from hashlib import sha256

HASH_SIZE = 32
EMPTY_ROOT = sha256().digest()
_LEAF_PREFIX_DIGEST = sha256(b"\x00")

type Node = tuple[int, int]
type Span = tuple[int, int]  # (start, end): the leaves numbered start + 1 to end.


def hash_leaf(data: bytes) -> bytes:
    digest = _LEAF_PREFIX_DIGEST.copy()  # Faster than a new object, and `data` is not copied.
    digest.update(data)
    return digest.digest()


def hash_children(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


class Frontier:
    """The hashes of the complete subtrees that cover a tree, largest first: the only state that an append needs."""

    def __init__(self, size: int = 0, hashes: Sequence[bytes] = ()) -> None:
        self.size = size
        self._hashes = list(hashes)

    def append(self, leaf_hash: bytes) -> bytes:
        """Add `leaf_hash`, and return the concatenated hashes of the subtrees that it completes, smallest first."""
        self.size = node_count = self.size + 1
        completed_hashes, subtree_hash = b"", leaf_hash
        while not node_count & 1:  # The last node of this level is a right child.
            subtree_hash = hash_children(self._hashes.pop(), subtree_hash)
            completed_hashes += subtree_hash
            node_count >>= 1
        self._hashes.append(subtree_hash)
        return completed_hashes

    def compute_root(self) -> bytes:
        return _combine_hashes(self._hashes)


class Tree:
    """The hash of every node of a tree, so that the root at any earlier size takes O(log n) to compute."""

    def __init__(self) -> None:
        self.leaf_hashes: list[bytes] = []
        self._subtree_hashes: list[bytes] = []
        self._frontier = Frontier()

    @property
    def size(self) -> int:
        return self._frontier.size

    def extend(self, leaf_hashes: list[bytes]) -> list[bytes]:
        """Add `leaf_hashes`, and return what `Frontier.append` does for each."""
        subtree_hashes = list(map(self._frontier.append, leaf_hashes))
        self.leaf_hashes += leaf_hashes
        self._subtree_hashes += subtree_hashes
        return subtree_hashes

    def compute_root(self, size: int) -> bytes:
        """Return the root of the first `size` leaves."""
        return _combine_hashes([self._get_node_hash(*node) for node in list_covering_nodes((0, size))])

    def _get_node_hash(self, end: int, level: int) -> bytes:
        if not level:
            return self.leaf_hashes[end - 1]
        return self._subtree_hashes[end - 1][(level - 1) * HASH_SIZE : level * HASH_SIZE]


def list_covering_nodes(span: Span) -> list[Node]:
    """Return the complete subtrees that partition `span`, largest first."""
    start, end = span
    nodes = []
    while start < end:
        level = (end - start).bit_length() - 1
        start += 1 << level
        nodes.append((start, level))
    return nodes


def hash_span(span: Span, node_hashes: Mapping[Node, bytes]) -> bytes:
    """Return the hash of `span`. `node_hashes` must contain its covering nodes."""
    return _combine_hashes([node_hashes[node] for node in list_covering_nodes(span)])


def list_inclusion_spans(number: int, size: int) -> list[Span]:
    """Return the siblings on the path from leaf `number` to the root of a tree of `size` leaves (section 2.1.3.1)."""
    start, end, siblings = 0, size, []
    while end - start > 1:
        split = _compute_split(start, end)
        if number <= split:
            siblings.append((split, end))
            end = split
        else:
            siblings.append((start, split))
            start = split
    return siblings[::-1]


def verify_inclusion(leaf_hash: bytes, number: int, size: int, proof: Sequence[bytes], root: bytes) -> bool:
    """Return whether `proof` shows that `leaf_hash` is leaf `number` of the tree with `size` and `root`."""
    spans = list_inclusion_spans(number, size)
    if not 1 <= number <= size or not _is_well_formed([leaf_hash, *proof], 1 + len(spans)):
        return False
    path_hash = leaf_hash
    for (start, _), sibling in zip(spans, proof, strict=True):
        path_hash = hash_children(path_hash, sibling) if start >= number else hash_children(sibling, path_hash)
    return path_hash == root


def list_multiproof_nodes(numbers: Iterable[int], size: int) -> list[Node]:
    """Return the siblings on the paths from the leaves `numbers` to the covering nodes of a tree of `size` leaves."""
    nodes: list[Node] = []
    indices, level = {number - 1 for number in numbers}, 0  # From 0, within the level.
    while indices := {index for index in indices if index | 1 < size >> level}:  # A covering node has no sibling.
        nodes += [((index ^ 1) + 1 << level, level) for index in indices if index ^ 1 not in indices]
        indices, level = {index >> 1 for index in indices}, level + 1
    return nodes


def verify_multiproof(leaf_hashes: Mapping[int, bytes], size: int, node_hashes: Mapping[Node, bytes]) -> bool:
    """Return whether all of `leaf_hashes`, keyed by leaf number, are included in a tree of `size` leaves.

    `node_hashes` has their `list_multiproof_nodes`, and the tree's covering nodes, which the caller must trust.
    """
    if not all(1 <= number <= size for number in leaf_hashes):
        return False
    hashes, level = {number - 1: leaf_hash for number, leaf_hash in leaf_hashes.items()}, 0
    while hashes:
        parent_hashes, node_count = {}, size >> level
        for index, node_hash in hashes.items():
            if index | 1 >= node_count:
                if node_hash != node_hashes[index + 1 << level, level]:
                    return False
            elif not index & 1:
                right_hash = hashes.get(index + 1) or node_hashes[index + 2 << level, level]
                parent_hashes[index >> 1] = hash_children(node_hash, right_hash)
            elif index - 1 not in hashes:
                parent_hashes[index >> 1] = hash_children(node_hashes[index << level, level], node_hash)
        hashes, level = parent_hashes, level + 1
    return True


def list_consistency_spans(old_size: int, size: int) -> list[Span]:
    """Return the spans of the consistency proof from `old_size` to `size` (section 2.1.4.1).

    They are the last complete subtree of the old tree, unless that is the entire old tree, and then its siblings.
    """
    if old_size == size:
        return []
    level = _count_trailing_zeros(old_size)
    last_subtree = (old_size - (1 << level), old_size)
    siblings = list_inclusion_spans(old_size, size)[level:]
    return [last_subtree, *siblings] if last_subtree[0] else siblings


def verify_consistency(old_size: int, old_root: bytes, size: int, root: bytes, proof: Sequence[bytes]) -> bool:
    """Return whether `proof` shows that the tree (`old_size`, `old_root`) is a prefix of the tree (`size`, `root`)."""
    if not 1 <= old_size <= size or not _is_well_formed(proof, len(spans := list_consistency_spans(old_size, size))):
        return False
    steps = list(zip(spans, proof, strict=True))
    old_hash = new_hash = steps.pop(0)[1] if steps and spans[0][1] == old_size else old_root
    for (start, _), sibling in steps:
        if start >= old_size:
            new_hash = hash_children(new_hash, sibling)
        else:
            old_hash, new_hash = hash_children(sibling, old_hash), hash_children(sibling, new_hash)
    return old_hash == old_root and new_hash == root


def _compute_split(start: int, end: int) -> int:
    """Return `start` plus the largest power of two that is less than `end` - `start`."""
    return start + (1 << (end - start - 1).bit_length() - 1)


def _count_trailing_zeros(end: int) -> int:
    """Return the trailing zero bits of `end`: the level of the largest complete subtree that ends at that leaf."""
    return (end & -end).bit_length() - 1


def _combine_hashes(hashes: Sequence[bytes]) -> bytes:
    return reduce(lambda right, left: hash_children(left, right), reversed(hashes)) if hashes else EMPTY_ROOT


def _is_well_formed(hashes: Sequence[bytes], expected_count: int) -> bool:
    return len(hashes) == expected_count and all(len(digest) == HASH_SIZE for digest in hashes)

import json
from functools import cache
from hashlib import sha256

import pytest

from ledger.tlog import merkle
from tests.support.public_data import require_public_file

SIZES = range(1, 71)
LEAVES = [sha256(b"\x00" + b"leaf %d" % number).digest() for number in SIZES]


def compute_split(count):
    return max(2**power for power in range(8) if 2**power < count)


@cache
def compute_reference_hash(start, end):
    """Return RFC 9162's MTH. This and the next two functions are its definitions, with leaves indexed from 0."""
    if end - start == 1:
        return LEAVES[start]
    middle = start + compute_split(end - start)
    return sha256(b"\x01" + compute_reference_hash(start, middle) + compute_reference_hash(middle, end)).digest()


def compute_reference_path(leaf, start, end):
    if end - start == 1:
        return []
    middle = start + compute_split(end - start)
    if leaf < middle:
        return [*compute_reference_path(leaf, start, middle), compute_reference_hash(middle, end)]
    return [*compute_reference_path(leaf, middle, end), compute_reference_hash(start, middle)]


def compute_reference_subproof(old_size, start, end, is_old_root):
    if old_size == end:
        return [] if is_old_root else [compute_reference_hash(start, end)]
    middle = start + compute_split(end - start)
    if old_size <= middle:
        return [*compute_reference_subproof(old_size, start, middle, is_old_root), compute_reference_hash(middle, end)]
    return [*compute_reference_subproof(old_size, middle, end, False), compute_reference_hash(start, middle)]


def build_tree(leaves):
    """Return the stored node hashes of `leaves`, and the root at each size."""
    frontier, nodes, roots = merkle.Frontier(), {}, [merkle.Frontier().compute_root()]
    for leaf in leaves:
        hashes = leaf + frontier.append(leaf)
        nodes |= {(frontier.size, offset // 32): hashes[offset : offset + 32] for offset in range(0, len(hashes), 32)}
        roots.append(frontier.compute_root())
    return nodes, roots


def test_tree_has_root_at_every_earlier_size():
    tree = merkle.Tree()
    tree.extend(LEAVES[:3])
    tree.extend(LEAVES[3:])
    assert list(map(tree.compute_root, range(len(LEAVES) + 1))) == build_tree(LEAVES)[1]


def make_corrupted_hash(value):
    return bytes([value[0] ^ 1]) + value[1:]


def iter_corrupted_proofs(proof):
    yield [*proof, LEAVES[0]]
    for index in range(len(proof)):
        yield [*proof[:index], make_corrupted_hash(proof[index]), *proof[index + 1 :]]
        yield [*proof[:index], proof[index][:31], *proof[index + 1 :]]
        yield proof[:index] + proof[index + 1 :]


def test_inclusion_proofs_match_rfc_and_fail_when_corrupted():
    nodes, roots = build_tree(LEAVES)
    assert roots[1:] == [compute_reference_hash(0, size) for size in SIZES]
    for size in SIZES:
        for number, leaf in enumerate(LEAVES[:size], 1):
            proof = [merkle.hash_span(span, nodes) for span in merkle.list_inclusion_spans(number, size)]
            assert proof == compute_reference_path(number - 1, 0, size)
            assert merkle.verify_inclusion(leaf, number, size, proof, roots[size])
            assert not any(
                merkle.verify_inclusion(leaf, number, size, bad_proof, roots[size])
                for bad_proof in iter_corrupted_proofs(proof)
            )
            assert not merkle.verify_inclusion(make_corrupted_hash(leaf), number, size, proof, roots[size])
            assert not merkle.verify_inclusion(leaf, number, size, proof, make_corrupted_hash(roots[size]))
            assert not any(merkle.verify_inclusion(leaf, number + step, size, proof, roots[size]) for step in (-1, 1))


def test_consistency_proofs_match_rfc_and_fail_when_corrupted():
    nodes, roots = build_tree(LEAVES)
    for size in SIZES:
        for old_size in range(1, size + 1):
            proof = [merkle.hash_span(span, nodes) for span in merkle.list_consistency_spans(old_size, size)]
            assert proof == compute_reference_subproof(old_size, 0, size, True)
            assert merkle.verify_consistency(old_size, roots[old_size], size, roots[size], proof)
            assert not any(
                merkle.verify_consistency(old_size, roots[old_size], size, roots[size], bad_proof)
                for bad_proof in iter_corrupted_proofs(proof)
            )
            assert not merkle.verify_consistency(
                old_size, make_corrupted_hash(roots[old_size]), size, roots[size], proof
            )
            assert not merkle.verify_consistency(
                old_size, roots[old_size], size, make_corrupted_hash(roots[size]), proof
            )


@pytest.fixture(scope="module")
def vectors():
    return json.loads(require_public_file("vectors/merkle_rfc6962.json").read_text())


def test_roots_and_nodes_match_published_vectors(vectors):
    nodes, roots = build_tree([merkle.hash_leaf(bytes.fromhex(leaf_input)) for leaf_input in vectors["leaf_inputs"]])
    assert [root.hex() for root in roots] == vectors["roots_by_size"]
    for level, hashes in enumerate(vectors["node_hashes_by_level"]):
        assert [nodes[index + 1 << level, level].hex() for index in range(len(hashes))] == hashes


def test_inclusion_verdicts_match_published_vectors(vectors):
    for case in vectors["inclusion"]:
        leaf, root, *proof = map(bytes.fromhex, [case["leafHash"], case["root"], *(case["proof"] or [])])
        assert merkle.verify_inclusion(leaf, case["leafIdx"] + 1, case["treeSize"], proof, root) != case["wantErr"], (
            case
        )


def test_consistency_verdicts_match_published_vectors(vectors):
    for case in vectors["consistency"]:
        old_root, new_root, *proof = map(bytes.fromhex, [case["root1"], case["root2"], *(case["proof"] or [])])
        assert merkle.verify_consistency(case["size1"], old_root, case["size2"], new_root, proof) != case["wantErr"], (
            case
        )


@pytest.mark.parametrize("size", [1, 2, 7, 8, 9, 70])
def test_multiproof_verifies_and_depends_on_every_hash(size):
    for numbers in ({1, size // 2 + 1, size}, {size}, set(range(1, size + 1)), set(range(1, size + 1, 3))):
        leaves = {number: LEAVES[number - 1] for number in numbers}
        siblings = merkle.list_multiproof_nodes(numbers, size)
        nodes = {
            (end, level): compute_reference_hash(end - 2**level, end)
            for end, level in (*siblings, *merkle.list_covering_nodes((0, size)))
        }
        assert merkle.verify_multiproof(leaves, size, nodes)
        for node in siblings:
            assert not merkle.verify_multiproof(leaves, size, nodes | {node: make_corrupted_hash(nodes[node])})
        for number in numbers:
            assert not merkle.verify_multiproof(leaves | {number: make_corrupted_hash(leaves[number])}, size, nodes)
        for number in (0, size + 1):
            assert not merkle.verify_multiproof(leaves | {number: LEAVES[0]}, size, nodes)

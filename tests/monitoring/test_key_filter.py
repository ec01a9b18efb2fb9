"""The filter that lets `score` check its cases against every outcome table."""

import random

import pyarrow as pa
import pytest

from ledger.actions.monitoring.key_filter import KeyFilter
from ledger.actions.monitoring.outcome_index import concatenate_keys


def to_keys(texts):
    return pa.array(texts, pa.large_string())


@pytest.mark.parametrize("affix", ["", "same-affix"])
def test_filter_keeps_every_member_whatever_its_neighbors(affix):
    rng = random.Random(1)
    texts = sorted({affix + "".join(rng.choices("01aİ\0", k=rng.randrange(20))) + affix for _ in range(2000)})
    rng.shuffle(texts)
    members, others = texts[:500], texts[500:]
    key_filter = KeyFilter(concatenate_keys([to_keys(members[:7]), to_keys(members).slice(7)]))
    rng.shuffle(texts)
    assert set(members) <= set(key_filter.select_candidates(to_keys(texts)).to_pylist())
    assert not key_filter.contains_any(concatenate_keys([key_filter.select_candidates(to_keys(others))]))
    assert key_filter.contains_any(concatenate_keys([key_filter.select_candidates(to_keys([*others, members[0]]))]))
    assert not key_filter.contains_any(concatenate_keys([]))


@pytest.mark.parametrize("pattern", ["{}", "CLM-2027-{:09}", "{:06}/MOTOR/2027"])
def test_filter_rejects_most_other_identifiers(pattern):
    key_filter = KeyFilter(concatenate_keys([to_keys([pattern.format(number) for number in range(2000)])]))
    other_keys = to_keys([pattern.format(number) for number in range(2000, 12_000)])
    assert len(key_filter.select_candidates(other_keys)) < len(other_keys) / 10

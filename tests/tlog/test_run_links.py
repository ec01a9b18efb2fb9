import random
from types import SimpleNamespace

import pytest

from ledger.tlog.run_links import compute_links, find_highest_run


def compute_links_by_scan(run, log):
    latest_by_distance = {(run ^ entry.link_key).bit_length(): number for number, entry in enumerate(log, 1)}
    return tuple(latest_by_distance.get(distance, 0) for distance in range(max(latest_by_distance, default=-1) + 1))


@pytest.mark.parametrize("run_count", [2, 5, 33, 1000, 2**32])
def test_links_match_full_scan_of_log(run_count):
    rng, log, fetched_numbers = random.Random(run_count), [], []

    def fetch_entry(number):
        fetched_numbers.append(number)
        return log[number - 1]

    for _ in range(500):
        run = rng.choice(log).link_key if log and rng.random() < 0.4 else rng.randrange(run_count)
        fetched_numbers.clear()
        links = compute_links(run, len(log), fetch_entry)
        assert links == compute_links_by_scan(run, log)
        assert len(fetched_numbers) <= run_count.bit_length() + 1
        log.append(SimpleNamespace(link_key=run, links=links))
        assert find_highest_run(len(log), fetch_entry) == max(entry.link_key for entry in log)


def test_cyclic_links_terminate():
    log = [SimpleNamespace(link_key=1, links=(2, 2, 2)), SimpleNamespace(link_key=1, links=(1, 1, 1))]
    assert compute_links(2, 2, lambda number: log[number - 1])[0] == 0

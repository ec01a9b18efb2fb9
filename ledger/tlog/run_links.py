"""An index of the log by run, stored inside the hashed bytes, so that no entry of a run can be hidden from a reader.

The distance between two runs is the bit length of their XOR. links[d] of an entry is the number of the latest earlier
entry whose run is at distance d from its own, or 0. So links[0] chains the entries of one run, and any run is reached
from the newest entry in at most one hop per bit. Entries that belong to no run use run 0. An entry of single
decisions is linked as if its run had `DECISION_BIT` set, so that a read of the run passes none of them.
"""

from collections.abc import Callable
from typing import Protocol

DECISION_BIT = 1 << 32
# The link at this distance leads from a decision to the latest other entry, and from any other to the latest decision.
DECISION_DISTANCE = DECISION_BIT.bit_length()


class LinkedEntry(Protocol):
    @property
    def link_key(self) -> int: ...
    @property
    def links(self) -> tuple[int, ...]: ...


type FetchEntry = Callable[[int], LinkedEntry]


def compute_links(run: int, size: int, fetch_entry: FetchEntry) -> tuple[int, ...]:
    """Return the links of an entry for `run` that is appended to a log of `size` entries, without trailing zeros."""
    if not size:
        return ()
    entry = fetch_entry(size)
    distance = (run ^ entry.link_key).bit_length()
    # A run that is farther from `entry` than `run` is has the same distance to both, so its link is inherited.
    links = (size, *entry.links[distance + 1 :])  # Those from `distance` on.
    while distance and (number := get_link(entry.links, distance)):
        entry, known_distance = fetch_entry(number), distance
        distance = (run ^ entry.link_key).bit_length()
        if distance >= known_distance:  # Only after a forged link, which must not cause an infinite loop.
            break
        inherited = entry.links[distance + 1 : known_distance]
        links = (number, *inherited) + (0,) * (known_distance - distance - 1 - len(inherited)) + links
    return (0,) * distance + links


def get_link(links: tuple[int, ...], distance: int) -> int:
    """Return the entry number that `links` stores for `distance`, or 0 if there is none."""
    return links[distance] if distance < len(links) else 0


def find_highest_run(size: int, fetch_entry: FetchEntry) -> int:
    """Return the highest run number in a log of `size` entries, or 0 if it has no run."""
    if not size:
        return 0
    entry = fetch_entry(size)
    if entry.link_key & DECISION_BIT:
        entry = fetch_entry(get_link(entry.links, DECISION_DISTANCE))
    for distance in range(min(len(entry.links), DECISION_DISTANCE) - 1, 0, -1):
        if not entry.link_key >> distance - 1 & 1 and (number := get_link(entry.links, distance)):
            entry = fetch_entry(number)
    return entry.link_key

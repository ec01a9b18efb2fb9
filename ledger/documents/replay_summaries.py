"""The verdicts of replays."""

from typing import Literal

from msgspec.structs import asdict

from ledger.documents.common import get_stamp_fields
from ledger.documents.json_struct import IsoTimestamp, JsonMap, JsonStruct, to_json_value
from ledger.schema.entry import Entry
from ledger.schema.run_entries import RunReplayed
from ledger.schema.training_metadata import ReplayVerdict


class VersionChange(JsonStruct, frozen=True, kw_only=True):
    """A package's version at training and at the replay. None means that it was not installed."""

    then: str | None
    now: str | None


class Replay(JsonStruct, frozen=True, kw_only=True):
    """`detail` names the first difference, or why no replay was possible. `environment` has the changed packages.

    `software` has the versions that it ran under, if its entry has them. `recorded_environment` is True if it ran in
    an environment that was built from the run's record, and `on_cluster` if the run was sent to a cluster. Both are
    otherwise None.
    """

    run: int
    verdict: ReplayVerdict
    detail: str | None
    epochs_compared: int | None
    first_different_epoch: int | None
    largest_difference: float | None
    decisions_changed: int | None
    rows_from: Literal["snapshot", "file"] | None
    environment: JsonMap[VersionChange]
    software: JsonMap[str] | None = None
    recorded_environment: bool | None = None
    on_cluster: bool | None = None


class RecordedReplay(Replay, frozen=True, kw_only=True):
    entry: int
    by: str
    recorded_at: IsoTimestamp


class SingleReplay(Replay, frozen=True, kw_only=True):
    """One replay, repeated in `results` so that it can be read like a `ReplayList`. `entry` recorded it, if any."""

    results: list[Replay]
    entry: int | None


class ReplayList(JsonStruct, frozen=True, kw_only=True):
    """`seed` reproduces the sample, and is None if all runs were replayed."""

    results: list[Replay]
    seed: int | None


def build_replay(run_number: int, body: RunReplayed) -> Replay:
    comparison = body.comparison
    return Replay(
        run=run_number,
        verdict=comparison.verdict,
        detail=comparison.detail,
        epochs_compared=comparison.epochs_compared,
        first_different_epoch=comparison.first_different_epoch,
        largest_difference=to_json_value(comparison.largest_difference),
        decisions_changed=comparison.decisions_changed,
        rows_from=body.rows_from,
        environment=JsonMap(
            {name: VersionChange(then=then, now=now) for name, (then, now) in body.environment.items()}
        ),
        software=JsonMap(body.software) if body.software else None,
        recorded_environment=body.recorded_environment or None,
        on_cluster=body.on_cluster or None,
    )


def list_replay_versions(replay: Replay) -> list[str]:
    """Return the versions of Python and of the libraries that `replay` ran under, such as "numpy 2.4.6"."""
    items = replay.software.iter_items() if replay.software else ()
    return [f"{name} {version}" for name, version in sorted(items) if name not in ("platform", "trainledger")]


def build_recorded_replay(entry: Entry[RunReplayed]) -> RecordedReplay:
    return RecordedReplay(**asdict(build_replay(entry.run, entry.body)), **get_stamp_fields(entry))


def build_single_replay(run_number: int, body: RunReplayed, entry_number: int | None = None) -> SingleReplay:
    replay = build_replay(run_number, body)
    return SingleReplay(**asdict(replay), results=[replay], entry=entry_number)


def build_replay_list(replays: list[tuple[int, RunReplayed]], seed: int | None) -> ReplayList:
    """Return the verdicts of `replays`, which are pairs of a run number and its replay."""
    return ReplayList(results=[build_replay(run_number, body) for run_number, body in replays], seed=seed)

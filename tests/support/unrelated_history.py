"""A ledger with one model in use, "claims", and any amount of history that does not concern its run 1."""

from copy import replace
from datetime import UTC, datetime
from functools import partial

import numpy as np
import pandas as pd

from ledger.schema.governance_entries import FindingOpened, ModelRegistered, ReportIssued
from ledger.schema.lifecycle_entries import RunStarted, RunStopped
from ledger.schema.monitoring_entries import OutcomesRecorded, RunMonitored
from ledger.schema.run_entries import BatchScored
from ledger.state.fiscal_calendar import Quarter
from ledger.store.blobs import Blob
from tests.support.data import build_separable_claims

CASE_ID = "1-7"  # Only "claims" has scored it.
_OTHER_RUN = 2
_CASES = build_separable_claims(1, rows=40)

OPERATIONS = frozendict(
    shift=lambda ledger: ledger.shift(1, threshold="0.05", reason="capacity"),
    explain=lambda ledger: ledger.explain(CASE_ID, model="claims"),
    explain_any_model=lambda ledger: ledger.explain(CASE_ID),
    score=lambda ledger: ledger.score("claims", _CASES),
    outcomes=lambda ledger: ledger.outcomes("claims", _CASES[["id", "fraud"]]),
    decide=lambda ledger: ledger.decide("claims", {"risk": 1, "amount": 1}, id="single"),
    evaluate=lambda ledger: ledger.evaluate(1, _CASES),
    register=lambda ledger: ledger.register("claims", tier=2),
)


def record_template_history(ledger):
    """Record run 1 of "claims", run 2 of "other", and one entry of each kind that `GROWERS` copies."""
    ledger.init(timezone="UTC")
    for seed, model in enumerate(("claims", "other"), 1):
        ledger.train(build_separable_claims(0, rows=40), "fraud", features=["risk", "amount"], id="id", model=model)
        ledger.register(model, owner="owner", purpose="Synthetic claims")
        ledger.deploy(seed, without_approval=True, reason="pilot")
        ledger.score(model, cases := build_separable_claims(seed, rows=40))
        ledger.outcomes(model, cases[["id", "fraud"]])
    ledger.open_finding("Explain the stop", severity="low", owner="owner", due="2099-01-01", run=_OTHER_RUN)
    ledger.report(str(Quarter.from_date(datetime.now(UTC).date(), 1)), issue=True)


def _load_template(ledger, state, body_type):
    """Return the body, the run and the blobs of the latest entry of `body_type` that is not of a copied run."""
    entry = [entry for entry in state.list_all_entries(body_type) if entry.run in (0, _OTHER_RUN)][-1]
    blobs = {role: Blob.from_content(ledger._session.load_blob(ref), ref.content) for role, ref in entry.blobs.items()}
    return entry.body, entry.run, blobs


def _copy_entries(body_type, ledger, count, get_changes=lambda index: {}):
    """Append `count` copies of an entry of `body_type`. `get_changes` receives the index of each in its kind."""
    state = ledger._session.read_full_view().state
    (body, run, blobs), first_index = _load_template(ledger, state, body_type), len(state.list_all_entries(body_type))
    with ledger._session.open_writer() as writer:
        for index in range(first_index, first_index + count):
            writer.append(replace(body, **get_changes(index)), run, blobs)


def _copy_runs(ledger, count):
    """Append `count` runs that decide nothing. Every second one belongs to "claims"."""
    state = ledger._session.read_full_view().state
    start, _, start_blobs = _load_template(ledger, state, RunStarted)
    stop, _, stop_blobs = _load_template(ledger, state, RunStopped)
    with ledger._session.open_writer() as writer:
        for run in range(len(state.runs) + 1, len(state.runs) + count + 1):
            writer.append(replace(start, model=("claims", "other")[run % 2]), run, start_blobs)
            writer.append(stop, run, stop_blobs)


def _record_decisions(ledger, count):
    for index in range(count):
        ledger.decide("other", {"risk": 1, "amount": 1}, id=f"other-{index}")


# Each takes a ledger that has the template history, and the number of items to add.
GROWERS = frozendict(
    {
        "findings": partial(_copy_entries, FindingOpened, get_changes=lambda index: {"finding": index + 1}),
        "models": partial(_copy_entries, ModelRegistered, get_changes=lambda index: {"model": f"model-{index}"}),
        "issued reports": partial(_copy_entries, ReportIssued),
        "monitoring results": partial(_copy_entries, RunMonitored),
        "outcome tables": partial(_copy_entries, OutcomesRecorded),
        "batches": partial(_copy_entries, BatchScored),
        "single decisions": _record_decisions,
        "runs": _copy_runs,
    }
)


def record_multiclass_run(ledger, class_count):
    """Train run 1 on synthetic rows of `class_count` classes, with a holdout."""
    rng, class_indices = np.random.default_rng(1), np.arange(8 * class_count) % class_count
    rows = {"x": (class_indices + rng.normal(size=len(class_indices))).round(2), "y": [f"c{i}" for i in class_indices]}
    ledger.train(pd.DataFrame(rows), "y", algorithm="decision-tree", holdout=0.25)

"""The `on_progress` callback of `verify`, `check` and `report`."""

from itertools import groupby
from operator import itemgetter

import pytest

from tests.support.data import build_claims


@pytest.mark.parametrize(
    ("method", "arguments", "expected_stages"),
    [
        ("verify", {}, ["entries", "blobs"]),
        ("check", {}, ["entries", "blobs"]),
        ("report", {"quarter": "2026Q1"}, ["entries", "blobs", "report"]),
        ("report", {"quarter": "2026Q1", "issue": True}, ["monitoring", "entries", "blobs", "report"]),
    ],
)
def test_progress_reports_each_stage_with_its_true_total(analyst_ledger, method, arguments, expected_stages):
    analyst_ledger.train(build_claims(40), label="fraud", id="claim_id", max_epochs=2)
    calls = []
    getattr(analyst_ledger, method)(**arguments, on_progress=lambda *call: calls.append(call))
    assert [stage for stage, _ in groupby(calls, itemgetter(0))] == expected_stages
    verification, report_count = analyst_ledger.verify(), int("issue" in arguments)
    for stage, total in (
        ("entries", verification.entries - report_count),
        ("blobs", verification.blobs - report_count),
    ):
        stage_calls = [call[1:] for call in calls if call[0] == stage]
        assert (stage_calls[0], stage_calls[-1]) == ((0, total), (total, total))

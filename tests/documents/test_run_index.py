"""Searching, filtering, sorting and paging of runs."""

from datetime import date
from decimal import Decimal

import pytest

from ledger.documents.run_index import RunIndex, RunQuery
from ledger.documents.run_metrics import build_run_list
from ledger.errors import InputError
from ledger.schema.lifecycle_entries import RunProgress
from tests.support.bodies import build_stop
from tests.support.scenario import LedgerScenario


@pytest.fixture
def scenario():
    scenario = LedgerScenario()
    scenario.append_run(model="Claims", tags={"team": "motor"}, threshold=Decimal(10))
    scenario.append_evaluation(1)
    scenario.move_to("2027-02-01")
    scenario.append_run("failed", model="İPTAL", note="Second attempt", algorithm="svm")
    scenario.append_run("epoch_limit", model="claims", threshold=Decimal(9))
    scenario.append_start(model="pricing")
    return scenario


def find_runs(scenario, index=None, **query):
    return [run.run for run in (index or RunIndex()).find_page(scenario.build_view(), RunQuery(**query)).runs]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({}, [4, 3, 2, 1]),
        ({"search": "CLAIMS team=motor"}, [1]),
        ({"search": "ıptal attempt"}, [2]),
        ({"search": "#3"}, [3]),
        ({"search": "².*"}, []),
        ({"model": "CLAIMS"}, [3, 1]),
        ({"algorithm": "svm"}, [2]),
        ({"stop_reason": "no_stop"}, [4]),
        ({"status": "approved"}, []),
        ({"since": date(2027, 2, 1), "model": "claims"}, [3]),
        ({"until": date(2027, 1, 31)}, [1]),
        ({"sort": "threshold"}, [1, 3, 4, 2]),
        ({"sort": "threshold", "is_descending": False}, [4, 3, 1, 2]),
        ({"sort": "model", "is_descending": False}, [3, 1, 2, 4]),
        ({"sort": "metrics.auc", "is_descending": False}, [1, 4, 3, 2]),
        ({"page_size": 3, "page": 2}, [1]),
        ({"page_size": 3, "page": 99}, [1]),
    ],
)
def test_query_selects_and_orders_runs(scenario, query, expected):
    assert find_runs(scenario, **query) == expected


def test_page_has_the_summaries_of_the_run_list(scenario):
    view = scenario.build_view()
    page = RunIndex().find_page(view, RunQuery(is_descending=False))
    assert page.runs == build_run_list(view.state, view.state.runs.values(), view.today).runs


@pytest.mark.parametrize("query", [{"sort": "text"}, {"page": 0}, {"status": "x"}, {"search": "x" * 201}])
def test_invalid_query_names_its_field(scenario, query):
    with pytest.raises(InputError) as raised:
        find_runs(scenario, **query)
    assert raised.value.parameter == next(iter(query))


def test_index_follows_new_entries_and_scheduled_shifts(scenario):
    index = RunIndex()
    assert find_runs(scenario, index, stop_reason="no_stop") == [4]
    scenario.append_entry(build_stop(), 4)
    scenario.append_shift(3, "2027-03-01", "11", "9")
    assert find_runs(scenario, index, stop_reason="no_stop") == []
    assert find_runs(scenario, index, sort="threshold")[0] == 1
    assert find_runs(scenario.move_to("2027-03-01"), index, sort="threshold")[0] == 3
    assert index.get_facets(scenario.build_view()).models == {"Claims": 2, "İPTAL": 1, "pricing": 1}


def test_outdated_view_is_answered_from_the_latest_one(scenario):
    index, outdated_view = RunIndex(), scenario.build_view()
    scenario.append_run(model="other")
    index.update(scenario.build_view())
    assert [run.run for run in index.find_page(outdated_view, RunQuery(model="other")).runs] == [5]


def test_run_whose_process_died_is_abandoned_and_not_live(scenario):
    index, view = RunIndex(), scenario.build_view()
    view.state.runs[4].progress = RunProgress(7, scenario.now, dead=False)
    assert [(run.run, run.epoch) for run in index.list_live_runs(view)] == [(4, 7)]
    view.state.runs[4].progress = RunProgress(7, scenario.now, dead=True)
    assert index.list_live_runs(view) == []
    assert [run.run for run in index.find_page(view, RunQuery(stop_reason="abandoned")).runs] == [4]

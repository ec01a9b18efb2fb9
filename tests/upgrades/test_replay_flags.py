"""Which flag a sequence of replays raises. The entries have only the keys that format 1 stored."""

import pytest

from ledger.audit.flags.collection import collect_flags
from ledger.audit.flags.context import FlagContext
from ledger.schema.run_entries import RunReplayed
from ledger.schema.training_metadata import Comparison
from tests.support.scenario import LedgerScenario

SOFTWARE = {"python": "3.11.7", "numpy": "2.4.6", "scipy": "1.17.1+local", "torch": "2.0", "trainledger": "0.1.0"}
UPGRADED = {"numpy": ("2.4.6", "2.5.5")}
CRITICAL, HIGH = "replay_differs", "replay_environment_changed"


def list_codes(replays, **run_fields):
    scenario = LedgerScenario()
    run = scenario.append_run("converged", software=SOFTWARE, **run_fields)
    for verdict, changes in replays:
        scenario.append_entry(RunReplayed(comparison=Comparison(verdict=verdict), environment=changes), run)
    view = scenario.build_view()
    context = FlagContext(view.state, view.today, view.count_runs_on_test_set)
    return [flag.code for flag in collect_flags(context, (CRITICAL, HIGH))]


@pytest.mark.parametrize(
    ("replays", "expected_codes"),
    [
        ([("differs", UPGRADED)], [HIGH]),
        ([("differs", {"python": ("3.11.7", "3.15.1")})], [HIGH]),
        ([("differs", {"python": ("3.11.7", "3.11.2")})], [CRITICAL]),
        ([("differs", {"torch": ("2.0", "3.0"), "trainledger": ("0.1.0", "0.2.0")})], [CRITICAL]),
        ([("differs", {"numpy": ("1.0", "2.4.6")})], [CRITICAL]),
        ([("differs", {"scipy": ("1.17.1+local", "1.17.1")})], [CRITICAL]),
        ([("differs", {}), ("differs", UPGRADED)], [CRITICAL, HIGH]),
        ([("differs", {}), ("within_tolerance", UPGRADED)], [CRITICAL]),
        ([("differs", {}), ("within_tolerance", {})], []),
        ([("differs", {}), ("identical", UPGRADED)], []),
        ([("differs", UPGRADED), ("cannot_replay", {})], [HIGH]),
        ([("differs", UPGRADED), ("differs", {})], [CRITICAL]),
        ([("differs", UPGRADED), ("identical", {})], []),
    ],
)
def test_flags_of_estimator_run(replays, expected_codes):
    assert list_codes(replays, algorithm="linear-regression", estimator="LinearRegression") == expected_codes


def test_no_version_explains_a_difference_of_the_perceptron():
    assert list_codes([("differs", UPGRADED | {"python": ("3.11.7", "3.15.1")})]) == [CRITICAL]

from datetime import UTC, date, datetime, timedelta

from hypothesis import given
from hypothesis import strategies as st

from ledger.schema.entry import Entry
from ledger.schema.governance_entries import LedgerCreated, ModelDeployed, ModelRegistered, ModelRetired, Policy
from ledger.state.ledger_state import LedgerState

FIRST_DAY = date(2027, 1, 1)
CREATED = LedgerCreated(origin="test", name="test", timezone="Europe/Istanbul", fiscal_year_start=1, policy=Policy())


def build_state(*bodies, timestamp=datetime(2027, 2, 1, 21, tzinfo=UTC)):
    envelope = {
        "version": 1,
        "timestamp": timestamp,
        "actor": "analyst",
        "account": "",
        "host": "",
        "run": 0,
        "links": (),
    }
    return LedgerState(Entry(number=number, body=body, **envelope) for number, body in enumerate([CREATED, *bodies], 1))


def build_change(offset, run):
    day = FIRST_DAY + timedelta(offset)
    if run:
        return ModelDeployed(model="Claims", run=run, effective_on=day)
    return ModelRetired(model="claims", effective_on=day, reason="withdrawn")


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 3)), max_size=8))
def test_active_deployment_matches_day_by_day_simulation(changes):
    state, deployed_run = build_state(*(build_change(*arguments) for arguments in changes)), 0
    for today in range(7):
        for offset, run in changes:
            deployed_run = run if offset == today else deployed_run
        assert list(state.get_active_deployments(FIRST_DAY + timedelta(today))) == [deployed_run] * bool(deployed_run)


def test_past_state_includes_backdated_entries_only_if_effective():
    state = build_state(
        ModelRegistered(model="claims", owner="unit", purpose="triage"), build_change(0, 1), build_change(40, 0)
    )

    def list_entry_numbers(day, **options):
        return [entry.number for entry in state.build_state_as_of(day, **options).entries]

    # They were recorded at midnight in the ledger's zone, on 2 February.
    assert list_entry_numbers(date(2027, 2, 1), include_backdated=False) == [1]
    assert list_entry_numbers(date(2027, 2, 1), include_backdated=True) == [1, 3]
    assert list_entry_numbers(date(2027, 2, 2), include_backdated=False) == [1, 2, 3, 4]
    assert [state.count_backdated_days(entry) for entry in state.entries[2:]] == [32, 0]

"""The entry index gives the answers of a full read, whatever happened to its file or to the log."""

import shutil
from datetime import date
from pathlib import Path

import pytest

from ledger import EvidenceError, Ledger, RuleError
from ledger.actions.scoped_reads import read_scoped_view
from ledger.schema.governance_entries import ModelRegistered
from ledger.state.index_keys import format_model_entries_key, format_model_runs_key
from ledger.store.entry_index import MIN_SAVED_ENTRIES, find_values, update_index
from tests.support.data import build_separable_claims
from tests.support.scenario import open_scenario
from tests.support.tampering import append_forged_entry, execute_without_triggers, read_entries


def append_registrations(writer, model, count=MIN_SAVED_ENTRIES):
    return [writer.append(ModelRegistered(model=model, owner="owner", purpose="test")).number for _ in range(count)]


def register_model(ledger, model):
    """Append enough registrations of `model` for the index to be saved, and return their entry numbers."""
    with ledger._session.open_writer(create=True) as writer:
        return append_registrations(writer, model)


def find_registrations(ledger, model):
    with ledger._session.store.open_reader() as log:
        return find_values(log, format_model_entries_key(model))


def get_index_path(home):
    (path,) = Path(home, "indexes").iterdir()
    return path


def test_lookup_combines_saved_and_new_entries(address, connect, home_directory):
    ledger = connect(address)
    numbers = register_model(ledger, "Hasar İzleme")
    register_model(ledger, "other")
    assert find_registrations(ledger, "hasar izleme") == numbers
    assert get_index_path(home_directory).stat().st_mode & 0o777 == 0o600
    other_machine = connect(address, home="other-home")
    numbers.append(other_machine.register("HASAR IZLEME", owner="owner", purpose="test").entry)
    assert find_registrations(ledger, "hasar izleme") == numbers


def test_candidates_limit_saved_and_new_runs(analyst_ledger):
    for _ in range(MIN_SAVED_ENTRIES // 2 + 1):
        analyst_ledger.declare("claims", supplier="vendor", threshold=0)
    assert find_registrations(analyst_ledger, "claims") == []
    last_run = analyst_ledger.declare("claims", supplier="vendor", threshold=0).number
    with analyst_ledger._session.store.open_reader() as log:
        assert find_values(log, format_model_runs_key("claims"), candidates=[2, last_run, 99]) == [2, last_run]
        assert find_values(log, format_model_runs_key("claims"), candidates=[]) == []


@pytest.mark.parametrize("content", [None, b"", b"not a database" * 100])
def test_lost_index_is_rebuilt(analyst_ledger, home_directory, content):
    numbers = register_model(analyst_ledger, "claims")
    find_registrations(analyst_ledger, "claims")
    path = get_index_path(home_directory)
    path.unlink() if content is None else path.write_bytes(content)
    assert find_registrations(analyst_ledger, "claims") == numbers
    assert path.read_bytes().startswith(b"SQLite format 3")


def test_lookup_works_if_the_index_cannot_be_written(analyst_ledger, home_directory):
    (home_directory / "indexes").touch()
    assert register_model(analyst_ledger, "claims") == find_registrations(analyst_ledger, "claims")


def test_reader_of_a_shorter_log_ignores_later_postings(analyst_ledger):
    numbers = register_model(analyst_ledger, "claims")
    with analyst_ledger._session.store.open_reader() as earlier_log:
        later_numbers = register_model(analyst_ledger, "claims")
        assert find_registrations(analyst_ledger, "claims") == numbers + later_numbers
        assert find_values(earlier_log, format_model_entries_key("claims")) == numbers
    assert find_registrations(analyst_ledger, "claims") == numbers + later_numbers


def test_rolled_back_entries_are_not_saved(analyst_ledger, home_directory):
    analyst_ledger.init()
    with pytest.raises(KeyError), analyst_ledger._session.open_writer() as writer:
        append_registrations(writer, "claims")
        update_index(writer.log)
        raise KeyError
    assert not (home_directory / "indexes").exists()


@pytest.mark.parametrize("is_lookup_before_growth", [True, False])
def test_restored_log_drops_the_postings_of_lost_entries(analyst_ledger, is_lookup_before_growth):
    numbers = register_model(analyst_ledger, "claims")
    shutil.copy("ledger.db", "backup.db")
    register_model(analyst_ledger, "claims")
    find_registrations(analyst_ledger, "claims")
    Path("backup.db").replace("ledger.db")
    analyst_ledger.restore(reason="disk failed")
    if is_lookup_before_growth:
        assert find_registrations(analyst_ledger, "claims") == numbers
    other_numbers = register_model(Ledger("ledger.db", actor="analyst", home="other-home"), "other")
    assert find_registrations(analyst_ledger, "claims") == numbers
    assert find_registrations(analyst_ledger, "other") == other_numbers


@pytest.fixture
def scenario(working_directory):
    """Run 1 of "claims" is in use under an approval, has scored a batch, and is indexed."""
    with open_scenario(working_directory) as scenario:
        scenario.approve_and_deploy(scenario.train_validated_run())
        scenario.analyst.score(1, build_separable_claims(2))
        register_model(scenario.analyst, "other")
        find_registrations(scenario.analyst, "other")
        yield scenario


def test_edited_index_columns_hide_no_deployment_and_no_batch(scenario):
    execute_without_triggers("UPDATE entries SET kind = 'waived', run = 9 WHERE kind IN ('deployed', 'scored')")
    with pytest.raises(RuleError, match="deployed under an approval"):
        scenario.analyst.shift(1, threshold="0.01", reason="capacity")
    assert len(scenario.analyst.explain("2-7", model="claims").decisions) == 1


def test_indexed_entry_is_still_verified(scenario):
    execute_without_triggers("UPDATE entries SET entry = replace(entry, 'claims', 'others') WHERE kind = 'deployed'")
    with pytest.raises(EvidenceError):
        scenario.shift(1)


def test_scoped_read_checks_the_invariants_of_its_model(scenario):
    append_forged_entry(read_entries("deployed")[0], {"approval": 2})
    with pytest.raises(EvidenceError, match="neither a valid approval"):
        scenario.analyst.explain("2-7", model="claims")


def test_scoped_state_has_the_voids_of_its_model(scenario):
    retirement = scenario.analyst.retire("claims", reason="replaced", effective="2027-03-01")
    scenario.analyst.void(retirement.entry, reason="wrong model")
    state = read_scoped_view(scenario.analyst._session, 1).state
    assert state.get_model("claims").get_effective_deployment(date(2027, 4, 1)).body.run == 1
    assert list(state.models) == ["claims"]


def test_scoped_read_checks_a_void_against_the_findings_of_its_run(working_directory):
    with open_scenario(working_directory) as scenario:
        run = scenario.train_validated_run()
        scenario.analyst.evaluate(run, build_separable_claims(2))
        first_number, second_number = (entry["number"] for entry in read_entries("evaluated"))
        scenario.analyst.void(first_number, reason="wrong table")
        scenario.open_finding("2027-03-01", run=run)
        append_forged_entry(read_entries("voided")[0], {"target": second_number})
        with pytest.raises(EvidenceError, match="watched run"):
            scenario.shift(run)

"""Roles, on SQLite and on PostgreSQL."""

import shutil
import zipfile
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest

from ledger import EvidenceError, InputError, RuleError, verify_bundle
from ledger.schema.access_control import AccessControl
from ledger.schema.role_entries import RoleGranted, RoleRevoked
from ledger.store.writer import LogWriter
from ledger.tlog.signed_notes import Signer
from tests.audit import independent_verifier
from tests.support.helpers import run_cli, run_cli_json
from tests.support.tampering import list_problems

VALIDATOR_ACTIONS = {
    "approve": lambda ledger: ledger.review(1, approve=True, comment="acceptable"),
    "reject": lambda ledger: ledger.review(1, approve=False, comment="unacceptable"),
    "waive": lambda ledger: ledger.waive("no_test_data", run=1, reason="known", expires="2999-01-01"),
    "close": lambda ledger: ledger.close_finding(1, reason="explained"),
}
ADMIN_ACTIONS = {
    "policy": lambda ledger: ledger.policy(drift_psi="0.1", reason="committee"),
    "grant": lambda ledger: ledger.grant_role("deputy", "admin", key=build_key("deputy")),
    "revoke": lambda ledger: ledger.revoke_role("reviewer", "validator", reason="left"),
}


def build_key(name, seed=bytes(32)):
    return str(Signer(name, seed).verifier)


def count_entries(ledger):
    return len(ledger.list_entries().entries)


def list_flag_codes(ledger):
    return [flag.code for flag in ledger.check().flags]


def build_current_report(ledger, **options):
    today = ledger.record(1).today
    return ledger.report(f"{today[:4]}Q{(int(today[5:7]) + 2) // 3}", **options)


def run_independent_verifier(ledger, checkpoint):
    ledger.backup("copy.db")
    independent_verifier.verify_ledger("copy.db", checkpoint)


@contextmanager
def disable_role_checks():
    """Simulate a modified client, whose entries are correctly hashed and signed."""
    with patch.object(LogWriter, "require_role"), patch.object(AccessControl, "validate_authority", return_value=None):
        yield


def test_actions_need_the_role_and_its_key(team, open_actor):
    for actions, holder, other_holder in [
        (VALIDATOR_ACTIONS, team.validator, team.admin),
        (ADMIN_ACTIONS, team.admin, team.validator),
    ]:
        impostor = open_actor(holder.actor, "another-machine")
        impostor.checkpoint()  # Publishes the impostor's key under the holder's name.
        outsiders = [open_actor("outsider"), other_holder, open_actor(f"{holder.actor}.", "another-machine")]
        for action in actions.values():
            entry_count = count_entries(holder)
            for outsider in outsiders:
                with pytest.raises(RuleError, match="needs the role"):
                    action(outsider)
            with pytest.raises(RuleError, match="bound to another key"):
                action(impostor)
            assert count_entries(holder) == entry_count
            action(holder)
    assert team.analyst.verify().ok
    run_independent_verifier(team.analyst, team.admin.checkpoint().note)


def test_role_holders_name_cannot_sign_any_action_with_another_key(team, open_actor):
    with pytest.raises(RuleError, match="bound to another key"):
        open_actor("Reviewer", "analyst").register("claims", owner="unit", purpose="triage")


@pytest.mark.parametrize(
    ("action", "actor"),
    [
        (VALIDATOR_ACTIONS["approve"], "reviewer"),
        (VALIDATOR_ACTIONS["close"], "outsider"),
        (ADMIN_ACTIONS["policy"], "officer"),
    ],
    ids=["review with another key", "closure without role", "policy with another key"],
)
def test_verifiers_reject_entry_of_modified_client(team, open_actor, action, actor):
    checkpoint = team.admin.checkpoint().note
    with disable_role_checks():
        action(open_actor(actor, "another-machine"))
        number = count_entries(team.analyst)
        team.analyst.export(1, "run.zip")
        with pytest.raises(AssertionError, match="role"):
            run_independent_verifier(team.analyst, checkpoint)
    assert list_problems(team.analyst) == [("rule_broken", number)]
    with pytest.raises(EvidenceError, match=f"Entry {number} "):
        team.analyst.record(1)
    if action is not ADMIN_ACTIONS["policy"]:  # A bundle holds no policy change.
        assert [(problem.code, problem.entry) for problem in verify_bundle("run.zip").problems] == [
            ("rule_broken", number)
        ]


@pytest.mark.parametrize("address", ["ledger.db"])
@pytest.mark.parametrize(
    ("actor", "body"),
    [
        ("analyst", RoleGranted(name="analyst", role="admin", key=build_key("analyst"))),
        ("admin", RoleRevoked(name="officer", role="admin", reason="switch roles off")),
        ("admin", RoleRevoked(name="analyst", role="validator", reason="not held")),
    ],
)
def test_verifiers_reject_invalid_role_change(team, actor, body):
    checkpoint = team.admin.checkpoint().note
    with disable_role_checks():
        with getattr(team, actor)._session.open_writer() as writer:
            number = writer.append(body).number
        with pytest.raises(AssertionError, match="role"):
            run_independent_verifier(team.analyst, checkpoint)
    assert list_problems(team.analyst) == [("rule_broken", number)]


def test_lost_key_is_replaced_visibly(team, open_actor):
    VALIDATOR_ACTIONS["reject"](team.validator)
    new_laptop = open_actor("reviewer", "new-laptop")
    change = team.admin.grant_role("reviewer", "validator", key=new_laptop.show_key().key)
    assert (change.change, change.replaced_key) == ("key_replaced", team.validator.show_key().key)
    VALIDATOR_ACTIONS["approve"](new_laptop)
    with pytest.raises(RuleError, match="bound to another key"):
        VALIDATOR_ACTIONS["reject"](team.validator)

    assert "role_key_replaced" in list_flag_codes(team.analyst)
    record, report = team.analyst.record(1), build_current_report(team.analyst)
    assert [change.change for change in record.role_changes] == ["granted", "key_replaced"]
    assert [change.change for change in report.role_changes] == ["granted", "granted", "key_replaced"]
    assert [(assignment.name, assignment.key) for assignment in report.roles][1] == ("reviewer", change.key)
    old_key_id = change.replaced_key.split("+")[1]
    for document in (record, report, build_current_report(team.analyst, lang="tr")):
        assert old_key_id in document.to_markdown()
    team.analyst.export(1, "run.zip")
    assert verify_bundle("run.zip").ok


def test_revocation_keeps_earlier_entries_valid_and_does_not_hide_key_replacement(team):
    VALIDATOR_ACTIONS["approve"](team.validator)
    ADMIN_ACTIONS["revoke"](team.admin)
    with pytest.raises(RuleError, match="needs the role validator"):
        VALIDATOR_ACTIONS["reject"](team.validator)
    assert team.analyst.verify().ok
    assert team.admin.grant_role("Re viewer", "validator", key=build_key("re viewer")).change == "key_replaced"


def test_last_admin_cannot_be_removed(team, open_actor):
    with pytest.raises(RuleError, match="last admin"):
        team.admin.revoke_role("OFFICER", "admin", reason="leaving")
    deputy = open_actor("deputy")
    team.admin.grant_role("deputy", "admin", key=deputy.show_key().key)
    deputy.revoke_role("officer", "admin", reason="left")
    assert list(deputy.list_roles().to_frame()["name"]) == ["reviewer", "deputy"]


@pytest.mark.parametrize("address", ["ledger.db"])
def test_invalid_grants_are_rejected(team, open_actor):
    key = team.validator.show_key().key
    for name, invalid_key in [("reviewer", key[:-2] + "x" * 3), ("deputy", key)]:
        with pytest.raises(InputError) as raised:
            team.admin.grant_role(name, "validator", key=invalid_key)
        assert raised.value.parameter == "key"
    seed = next(Path("reviewer/keys").iterdir()).read_bytes()
    for name, other_key, message in [
        ("reviewer", key, "already holds"),
        ("reviewer.", build_key("reviewer."), "another spelling"),
        ("deputy", build_key("deputy", seed), "their own key"),
    ]:
        with pytest.raises(RuleError, match=message):
            team.admin.grant_role(name, "validator", key=other_key)
    with pytest.raises(RuleError, match="does not hold"):
        team.admin.revoke_role("analyst", "validator", reason="mistake")


@pytest.mark.parametrize("admin_name", ["analyst", "officer"])
def test_first_admin_who_is_or_was_appointed_by_trainer_is_flagged(analyst_ledger, admin_name):
    analyst_ledger.declare("claims", supplier="vendor", threshold="0.5")
    assert not analyst_ledger.list_roles().enforced
    with pytest.raises(RuleError, match="no admin"):
        analyst_ledger.grant_role("reviewer", "validator", key=build_key("reviewer"))
    analyst_ledger.grant_role(admin_name, "admin", key=build_key(admin_name))
    assert "admin_not_independent" in list_flag_codes(analyst_ledger)


@pytest.mark.parametrize("address", ["ledger.db"])
def test_independent_admin_raises_no_flag(team):
    assert list_flag_codes(team.admin) == ["no_test_data"]


@pytest.mark.parametrize("address", ["ledger.db"])
def test_ledger_detects_bundle_without_role_entries(team):
    with patch("ledger.actions.export.RoleGranted", RoleRevoked):
        team.analyst.export(1, "run.zip")
    with zipfile.ZipFile("run.zip") as archive:
        assert b"role_granted" not in archive.read("entries.jsonl")
    assert [code for code, _ in list_problems(team.analyst, against="run.zip")] == ["entry_missing"]


def test_roles_can_be_added_to_format_1_ledger(connect):
    shutil.copyfile(Path(__file__).parents[1] / "frozen" / "format_1" / "ledger.db", "old.db")
    admin = connect("old.db", "officer")
    admin.grant_role("officer", "admin", key=admin.show_key().key)
    assert admin.verify().ok
    with pytest.raises(RuleError, match="needs the role admin"):
        ADMIN_ACTIONS["policy"](connect("old.db"))
    run_independent_verifier(admin, admin.checkpoint().note)


def test_commands_show_key_and_grant_role(working_directory):
    key = run_cli("--actor", "Risk Officer", "key", "show").stdout
    assert not Path("ledger.db").exists()
    run_cli("--actor", "Risk Officer", "role", "grant", "Risk Officer", "admin", "--key", key)
    assert [(assignment["role"], assignment["key"]) for assignment in run_cli_json("role", "list")["roles"]] == [
        ("admin", key.strip())
    ]
    assert "needs the role" in run_cli("role", "revoke", "Risk Officer", "admin", "--reason", "x", expect=2).stderr

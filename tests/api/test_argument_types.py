"""A wrongly typed argument raises a LedgerError, or is harmless. It never raises another exception."""

import inspect
from functools import partial

import pytest

import ledger as package
from ledger import Ledger, LedgerError
from ledger.cli.derived_options import list_declarations
from ledger.tlog.signed_notes import Signer
from tests.support.data import build_claims

WRONG_VALUES = (None, -1.5, 7, b"bytes", "~no-such-user/x.csv", "a\0b", [["nested"]], {"key": 1}, object())
CLAIMS = build_claims(40)
VALID_ARGUMENTS = {
    "train": {"data": CLAIMS, "label": "fraud", "id": "claim_id", "max_epochs": 1},
    "retrain": {"run": 1, "data": CLAIMS},
    "load_model": {"run": 1},
    "declare": {"model": "vendor", "supplier": "vendor", "threshold": 1},
    "import_mlflow": {"tracking_uri": "mlruns"},
    "stop": {"run": 1, "reason": "reason"},
    "shift": {"run": 1, "threshold": 1, "reason": "reason"},
    "record": {"run": 1},
    "weights": {"run": 1},
    "list_runs": {},
    "worksheet": {"run": 1},
    "evaluate": {"run": 1, "data": CLAIMS},
    "diagnose": {"run": 1},
    "choose_threshold": {"run": 1, "data": CLAIMS},
    "compare": {"first": 1, "second": 1, "data": CLAIMS},
    "score": {"run": 1, "data": CLAIMS},
    "score_to_file": {"run": 1, "data": CLAIMS, "output": "decisions.csv"},
    "decide": {"model": 1, "values": CLAIMS.iloc[0], "id": "C-1"},
    "explain": {"id": "C-00001"},
    "outcomes": {"model": "claims", "data": CLAIMS},
    "monitor": {"model": "claims"},
    "register": {"name": "claims", "owner": "owner", "purpose": "purpose"},
    "model": {"name": "claims"},
    "review": {"run": 1, "approve": False, "comment": "comment"},
    "deploy": {"run": 1, "without_approval": True, "reason": "reason"},
    "retire": {"model": "claims", "reason": "reason"},
    "open_finding": {"title": "title", "severity": "low", "owner": "owner", "due": "2999-01-01"},
    "amend_finding": {"finding": 1, "reason": "reason", "severity": "high"},
    "close_finding": {"finding": 1, "reason": "reason"},
    "waive": {"code": "drift", "reason": "reason", "expires": "2999-01-01"},
    "void": {"entry": 1, "reason": "reason"},
    "attach": {"target": 1, "file": __file__},
    "save_attachment": {"attachment": 1, "output": "saved.bin"},
    "erase_attachment": {"attachment": 1, "reason": "reason"},
    "policy": {"reason": "reason", "drift_psi": 1},
    "grant_role": {"name": "admin", "role": "admin", "key": str(Signer("admin", bytes(32)).verifier)},
    "revoke_role": {"name": "admin", "role": "admin", "reason": "reason"},
    "report": {"quarter": "2027Q1"},
    "reproduce": {"run": 1, "data": CLAIMS},
    "reproduce_all": {"sample": 1},
    "verify": {},
    "check": {},
    "checkpoint": {},
    "export": {"run": 1, "output": "run.zip"},
    "list_entries": {},
    "init": {},
    "erase": {"run": 1, "reason": "reason"},
    "show_subject": {"id": "C-00001"},
    "erase_subject": {"id": "C-00001", "model": "claims", "reason": "reason"},
    "backup": {"path": "backup.db"},
    "copy": {"target": "copy.db"},
    "restore": {"reason": "reason"},
}


def list_escaping_exceptions(function, valid_arguments, names):
    failures = []
    for name in names:
        for value in WRONG_VALUES:
            if (name, value) == ("jobs", 7):  # Valid, and slow.
                continue
            try:
                function(**valid_arguments | {name: value})
            except LedgerError:
                pass
            except Exception as error:
                failures.append(f"{name}={value!r}: {error!r}")
    return failures


def list_parameter_names(function):
    code = function.__code__
    explicit_names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return sorted({*explicit_names, *(declaration.name for declaration in list_declarations(function))} - {"self"})


@pytest.mark.parametrize("method_name", VALID_ARGUMENTS)
def test_method_rejects_wrong_types_cleanly(analyst_ledger, method_name):
    if method_name != "init":
        analyst_ledger.train(**VALID_ARGUMENTS["train"], model="claims")
        analyst_ledger.score(1, CLAIMS)
    method, valid_arguments = getattr(Ledger, method_name), VALID_ARGUMENTS[method_name]
    names = {*list_parameter_names(method), *valid_arguments}
    assert list_escaping_exceptions(partial(method, analyst_ledger), valid_arguments, sorted(names)) == []


@pytest.mark.parametrize("function", [package.verify_bundle, package.reproduce_bundle])
def test_bundle_function_rejects_wrong_types_cleanly(analyst_ledger, function):
    analyst_ledger.export(analyst_ledger.train(**VALID_ARGUMENTS["train"]), "run.zip")
    assert list_escaping_exceptions(function, {"path": "run.zip"}, list_parameter_names(function)) == []


def test_constructor_rejects_wrong_types_cleanly(working_directory):
    def declare_run(**arguments):
        with Ledger(**arguments) as ledger:
            ledger.declare(**VALID_ARGUMENTS["declare"])

    assert list_escaping_exceptions(declare_run, {}, ["db", "actor", "home"]) == []


def test_every_method_with_parameters_is_covered():
    """`fit`, `track` and `ui` have tests of their own, and the others only convert a covered method's result."""
    names = {name for name, _ in inspect.getmembers(Ledger, inspect.isfunction) if name[0] != "_"}
    with_parameters = {name for name in names if list_parameter_names(getattr(Ledger, name))}
    assert with_parameters - VALID_ARGUMENTS.keys() == {"fit", "track", "runs", "trace", "thresholds", "log", "ui"}

import os
import pickle
import pwd
from pathlib import Path

import pytest

from ledger import InputError, Ledger, StorageError


@pytest.fixture(params=["missing", "unwritable"])
def unusable_home(request, monkeypatch, working_directory):
    for name in ("TRAINLEDGER_HOME", "HOME", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)
    if request.param == "unwritable":
        monkeypatch.setenv("HOME", os.devnull)
    else:
        unlisted_uid = max(user.pw_uid for user in pwd.getpwall()) + 1
        monkeypatch.setattr(os, "getuid", lambda: unlisted_uid)


def test_ledger_without_usable_home_warns_once_and_cannot_sign(unusable_home, caplog):
    with pickle.loads(pickle.dumps(Ledger("ledger.db"))) as ledger:
        ledger.declare("vendor", supplier="A supplier", threshold=1)
        assert ledger.verify().problems == []
        with pytest.raises(StorageError, match="TRAINLEDGER_HOME"):
            ledger.checkpoint()
    assert caplog.text.count("Cannot cache") == 1
    assert os.listdir() == ["ledger.db"]  # noqa: PTH208


@pytest.mark.parametrize("parameter", ["db", "home"])
def test_unknown_user_in_path_is_rejected(working_directory, parameter):
    with pytest.raises(InputError) as error:
        Ledger(**{parameter: "~nouser/x"})
    assert error.value.parameter == parameter


def test_unknown_user_in_home_variable_is_rejected(working_directory, monkeypatch):
    monkeypatch.setenv("TRAINLEDGER_HOME", "~nouser/x")
    with pytest.raises(InputError, match="~nouser/x"):
        Ledger()


def test_tilde_in_home_is_expanded(working_directory, monkeypatch):
    monkeypatch.setenv("HOME", str(working_directory))
    with Ledger(home="~/keys") as ledger:
        ledger.declare("vendor", supplier="A supplier", threshold=1)
    assert {path.name for path in Path().iterdir()} == {"ledger.db", "keys"}

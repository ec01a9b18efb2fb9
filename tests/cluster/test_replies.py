"""Which replies of a worker are recorded."""

import json
import pickle

import pytest

from ledger import InputError
from ledger.audit.remote_replay import MAX_REPLY_BYTES, decode_reply
from tests.support.scenario import LedgerScenario

SOFTWARE = {"trainledger": "0.1.0", "python": "3.15.0", "platform": "Linux x86_64", "numpy": "2.5.0"}
REPLY = {"kind": "replayed", "comparison": {"verdict": "differs"}, "rows_from": "snapshot", "software": SOFTWARE}


@pytest.fixture(scope="module")
def started():
    scenario = LedgerScenario()
    run = scenario.append_run("converged", software=SOFTWARE, algorithm="linear-regression", estimator="Ridge")
    return scenario.build_view().state.get_run(run).started.body


def encode_reply(**changes):
    return json.dumps(REPLY | changes).encode()


def test_valid_reply_is_marked_as_from_a_cluster(started):
    assert decode_reply(encode_reply(), started, False).on_cluster


INVALID_REPLIES = {
    "object": REPLY,
    "pickle": pickle.dumps(REPLY),
    "too long": encode_reply() + b" " * MAX_REPLY_BYTES,
    "other kind": encode_reply(kind="reviewed"),
    "negative count": encode_reply(comparison={"verdict": "differs", "decisions_changed": -1}),
    "unsafe integer": encode_reply(comparison={"verdict": "differs", "epochs_compared": 2**53}),
    "rows from a file": encode_reply(rows_from="file"),
    "unrequested environment": encode_reply(recorded_environment=True),
    "no versions": encode_reply(software={}),
    "no library version": encode_reply(software={name: SOFTWARE[name] for name in list(SOFTWARE)[:3]}),
    "blank version": encode_reply(software=SOFTWARE | {"numpy": ""}),
    "omitted change": encode_reply(software=SOFTWARE | {"numpy": "2.6.0"}),
    "invented change": encode_reply(environment={"numpy": ["2.5.0", "2.6.0"]}),
    "invented library": encode_reply(environment={"scipy": ["1.0", "2.0"]}),
}


@pytest.mark.parametrize("reply", INVALID_REPLIES.values(), ids=INVALID_REPLIES)
def test_invalid_reply_is_rejected(started, reply):
    with pytest.raises(InputError):
        decode_reply(reply, started, False)

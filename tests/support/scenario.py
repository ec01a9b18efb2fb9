"""The scenario builder: a ledger on a controlled clock."""

from contextlib import ExitStack, contextmanager
from datetime import datetime, timedelta
from unittest.mock import patch

import time_machine

from ledger import Ledger
from ledger.audit.verification import Verification
from ledger.audit.verified_view import VerifiedView
from ledger.schema.entry import FORMAT_VERSION, NO_RUN, Entry
from ledger.schema.governance_entries import LedgerCreated, Policy
from ledger.state.ledger_state import LedgerState
from ledger.tlog.signed_notes import Checkpoint
from tests.support.bodies import build_evaluation, build_shift, build_start, build_stop
from tests.support.data import build_separable_claims

DEFAULT_SETTINGS = frozendict(name="Synthetic insurer", timezone="Europe/Istanbul", fiscal_year_start=1)


def parse_timestamp(timestamp):
    """Parse an ISO timestamp. A date means 09:00 UTC, which is noon in the scenario's time zone."""
    return datetime.fromisoformat(timestamp if "T" in timestamp else f"{timestamp}T09:00Z")


def set_clock(timestamp):
    """Return a context manager that freezes the process's clock at `timestamp`."""
    return time_machine.travel(parse_timestamp(timestamp), tick=False)


class LedgerScenario:
    """Builds a ledger's history step by step, with `move_to` between the steps.

    `open_scenario` returns one with a ledger file, which `analyst` and `reviewer` write through the public API.
    `LedgerScenario()` has only an in-memory log: the `append_*` methods add unchecked entries to it and `build_view`
    reads it, for states that the API reaches only by accident. `settings` are the arguments of `Ledger.init`.
    """

    def __init__(self, start="2027-01-04", **settings):
        self.settings = DEFAULT_SETTINGS | settings
        self.now = parse_timestamp(start)
        self.directory = self.analyst = self.reviewer = self._clock = None
        self.entries, self.last_run = [], NO_RUN
        self._exit_stack = ExitStack()
        self.append_entry(LedgerCreated(origin="test/1", policy=Policy(), **self.settings))

    def move_to(self, timestamp):
        self.now = parse_timestamp(timestamp)
        if self._clock:
            self._clock.move_to(self.now)
        return self

    @contextmanager
    def open_directory(self, directory):
        """Freeze the clock, and open or create ledger.db in `directory` as two actors on two hosts."""
        with time_machine.travel(self.now.replace(microsecond=0), tick=False) as self._clock, self._exit_stack:
            self.directory = directory
            self.analyst, self.reviewer = self.open_ledger("analyst", "desk-1"), self.open_ledger("reviewer", "desk-2")
            if not (directory / "ledger.db").exists():
                self.analyst.init(**self.settings)
            yield self

    def open_ledger(self, actor, host="desk-3", home="home"):
        """Open the ledger file as `actor` on `host`. It is closed with the scenario."""
        with patch("platform.node", return_value=host):
            ledger = Ledger(self.directory / "ledger.db", actor=actor, home=self.directory / home)
        return self._exit_stack.enter_context(ledger)

    def train_run(self, model="claims", **options):
        claims = build_separable_claims(0)
        return self.analyst.train(claims, "fraud", features=["risk", "amount"], id="id", model=model, **options).number

    def train_validated_run(self, model="claims", **options):
        """Train, evaluate and replay a run, and return its number."""
        run = self.train_run(model, **options)
        self.analyst.evaluate(run, build_separable_claims(1))
        self.analyst.reproduce(run)
        return run

    def declare_run(self, model="claims"):
        return self.analyst.declare(model, supplier="vendor", threshold="0.5").number

    def approve(self, run):
        return self.reviewer.review(run, approve=True, comment="errors are acceptable")

    def approve_and_deploy(self, run, **options):
        self.approve(run)
        return self.analyst.deploy(run, **options)

    def shift(self, run, threshold="0.01", **options):
        """Shift or, with `propose`, propose. A run that is in use under an approval is shifted without one."""
        options.setdefault("without_approval", not options.get("propose"))
        return self.analyst.shift(run, threshold=threshold, reason="capacity", **options)

    def open_finding(self, due, **subject):
        return self.reviewer.open_finding("Explain the stop", severity="high", owner="analyst", due=due, **subject)

    def list_flags(self, code=None):
        return [flag for flag in self.reviewer.check()["flags"] if code in (None, flag["code"])]

    def list_flag_keys(self):
        return [(flag["code"], flag["run"]) for flag in self.list_flags()]

    def append_entry(self, body, run=NO_RUN, actor="analyst"):
        """Append `body` to the in-memory log, one microsecond after the previous entry, and return its number."""
        self.now += timedelta(microseconds=1)
        number = len(self.entries) + 1
        author = {"actor": actor, "account": "shared", "host": "desk"}
        self.entries.append(
            Entry(version=FORMAT_VERSION, number=number, timestamp=self.now, run=run, links=(), body=body, **author)
        )
        return number

    def append_start(self, actor="analyst", **changes):
        """Append the start of a new run and return the run's number."""
        self.last_run += 1
        self.append_entry(build_start(**changes), self.last_run, actor)
        return self.last_run

    def append_run(self, reason="manual_stop", stop=None, **changes):
        """Append a start with `changes` and a stop with the fields `stop`, and return the run's number."""
        run = self.append_start(**changes)
        self.append_entry(build_stop(reason, **stop or {}), run)
        return run

    def append_evaluation(self, run, **changes):
        return self.append_entry(build_evaluation(**{"as_of": self.now.date()} | changes), run)

    def append_shift(self, run, *arguments, actor="analyst", **options):
        """Append `build_shift(*arguments, **options)` to `run`."""
        return self.append_entry(build_shift(*arguments, **options), run, actor)

    def build_view(self, problems=(), log_intact=True):
        """Return a view of the in-memory log, as if a verification had returned `problems` and `log_intact`."""
        size = len(self.entries)
        return VerifiedView(
            state=LedgerState(self.entries if log_intact else self.entries[:1]),
            checkpoint=Checkpoint("test/1", size, bytes(32)),
            now=self.now,
            load_blob=lambda _: None,
            count_runs_on_test_set=LedgerState(self.entries).count_runs_on_test_set,
            verification=Verification(
                entries=size, blobs=0, problems=problems, notes=(), anchors=(), log_intact=log_intact
            ),
        )


def open_scenario(directory, start="2027-01-10", **settings):
    """Return a context manager for a scenario with a ledger file in `directory` and the clock at `start`."""
    return LedgerScenario(start, **settings).open_directory(directory)


def yield_declared_run_scenario(working_directory):
    """The body of a fixture: yield a scenario whose only run is run 1, declared for the model "claims"."""
    with open_scenario(working_directory) as scenario:
        scenario.declare_run()
        yield scenario

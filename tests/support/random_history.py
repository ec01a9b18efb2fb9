"""Seeded random sequences of public commands, many of which are rejected."""

import random
from datetime import timedelta
from functools import partial
from unittest.mock import patch

from ledger import LedgerError
from ledger.state.fiscal_calendar import Quarter
from tests.support.data import build_separable_claims

MODELS = ("claims", "Claims", "other")
_ROW_COUNT = 24
_CLOCK_STEP_DAYS = (0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 9, 45, -2)
_VOIDABLE_KINDS = {"evaluated", "outcomes", "waived", "attached", "threshold_shifted", "shift_proposed", "deployed"}


def _track_run(ledger, model, should_fail):
    with ledger.track(model, threshold=0) as live:
        live.epoch(loss=0.5)
        if should_fail:
            raise LedgerError("The synthetic loop failed.")
        live.stop("converged", weights=[1, 2])


def _decide_cases(ledger, run, seed, count, **options):
    return [
        ledger.decide(run, {"risk": index - 1, "amount": 1}, id=f"{seed}-{index}", **options) for index in range(count)
    ]


def _waive_flag(ledger, fraction, **options):
    if flags := ledger.check().flags:
        flag = flags[int(fraction * len(flags))]
        return ledger.waive(flag.code, run=flag.run, **options)
    return None


def _choose_command(scenario, rng):
    """Return a function without arguments that runs one command on `scenario`."""
    with scenario.analyst._session.store.open_reader() as log:
        entries = log.read_all_entries()
    ledger = rng.choice([scenario.analyst, scenario.analyst, scenario.reviewer])
    run_count = max(1, *(entry.run for entry in entries))
    run, model = rng.choice([1, 1, 2, 3, run_count]), rng.choice(MODELS)
    day = scenario.now.date() + timedelta(days=rng.choice([0, 0, -20, 20]))
    table = build_separable_claims(rng.randrange(3), _ROW_COUNT, mislabelled_regions=rng.choice([(), ["north"]]))
    case_id, threshold = f"{rng.randrange(3)}-{rng.randrange(3)}", str(rng.randint(-9, 9) / 10)
    target = rng.choice([entry.number for entry in entries if entry.kind in _VOIDABLE_KINDS][-4:] or [1])
    (path := scenario.directory / "note.txt").write_text(rng.choice("ab"))
    reason, is_set, number = {"reason": "synthetic"}, rng.random() < 0.3, rng.randint(1, 3)
    declaration = {"trial": True} if is_set else {"without_approval": True, **reason}
    columns = {"features": ["risk", "amount"], "id": "id", "seed": 1, "max_epochs": 3}
    finding = {"severity": "high", "owner": "analyst", "due": day + timedelta(days=30)}
    shift = {"threshold": threshold, "effective": day, "propose": is_set, "without_approval": not is_set}
    weighted_commands = [
        (12, partial(scenario.analyst.train, table, "fraud", model=model, holdout="0.25", **columns)),
        (2, partial(ledger.declare, model, supplier="vendor", threshold=0)),
        (1, partial(_track_run, ledger, model, is_set)),
        (1, partial(ledger.retrain, run, table)),
        (5, partial(ledger.evaluate, run, table, group="region")),
        (2, partial(ledger.reproduce, run)),
        (4, partial(scenario.reviewer.review, run, approve=not is_set, comment="synthetic")),
        (4, partial(ledger.deploy, run, effective=day, without_approval=is_set, **reason)),
        (1, partial(ledger.retire, model, effective=day, **reason)),
        (4, partial(ledger.shift, run, **shift, **reason)),
        (3, partial(ledger.score, run, table, id="id", **declaration)),
        (6, partial(_decide_cases, ledger, run, rng.randrange(3), number, **declaration)),
        (2, partial(ledger.outcomes, model, table[["id", "fraud"]])),
        (3, partial(ledger.attach, rng.choice([run, model]), path)),
        (1, partial(ledger.erase_attachment, number, **reason)),
        (1, partial(ledger.erase, run, with_model=is_set, **reason)),
        (3, partial(ledger.erase_subject, case_id, model=model, with_model=is_set, **reason)),
        (4, partial(ledger.void, target, **reason)),
        (2, partial(ledger.register, model, owner="analyst", purpose="Synthetic claims", tier=number)),
        (1, partial(ledger.policy, runs_per_test_set=number, **reason)),
        (2, partial(ledger.open_finding, "Synthetic", **finding, **({"model": model} if is_set else {"run": run}))),
        (1, partial(ledger.close_finding, number, **reason)),
        (2, partial(_waive_flag, scenario.reviewer, rng.random(), expires=finding["due"], **reason)),
        (1, partial(ledger.report, str(Quarter.from_date(scenario.now.date(), 1)), issue=True)),
    ]
    weights, commands = zip(*weighted_commands, strict=True)
    return rng.choices(commands, weights)[0] if len(entries) > 1 else commands[0]


def iter_random_results(scenario, seed, step_count):
    """Run `step_count` commands on `scenario`, and yield the result or the LedgerError of each."""
    rng = random.Random(seed)
    for _ in range(step_count):
        scenario.move_to((scenario.now + timedelta(days=rng.choice(_CLOCK_STEP_DAYS), seconds=1)).isoformat())
        command = _choose_command(scenario, rng)
        # Monitoring after a decision otherwise runs in a thread, so the order of entries would vary.
        with patch("ledger.actions.session.Session.start_thread", lambda _, target: target()):
            try:
                result = command()
            except LedgerError as error:
                result = error
        yield result

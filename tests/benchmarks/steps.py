"""Every command with its API call, in an order in which each can succeed, then the calls that have no command."""

import shutil
from collections.abc import Callable
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

lazy import pandas as pd
lazy from lightgbm import LGBMClassifier
lazy from sklearn.linear_model import LogisticRegression
lazy from xgboost import XGBClassifier

from ledger import Ledger, reproduce_bundle, verify_bundle
from ledger.state.fiscal_calendar import Quarter
from tests.support.subprocesses import start_endless_run
lazy from tests.cluster.loopback_cluster import LoopbackCluster

QUARTER = str(Quarter.from_date(datetime.now(UTC).date(), 1))
TRAIN_OPTIONS = frozendict(label="y", id="id", model="m")
FORMAT_1_LEDGER = Path(__file__).parents[1] / "frozen" / "format_1" / "ledger.db"
FAR_DATE = "2999-01-01"


@dataclass
class StepContext:
    """`run` is the perceptron's run, and `other_run` the logistic regression's. `value` is the step's prepared one."""

    ledger: Ledger
    run: int
    other_run: int
    value: object = None


class Step(NamedTuple):
    """One row of the table.

    Attributes:
        title: The label of the row.
        command: The command line, with the fields of `StepContext` as placeholders.
        call: Takes the `StepContext`, and does the same work through the API.
        prepare: Takes it too, and returns a context manager that yields its `value`. It is not timed.
        inputs: The names of the inputs that the step runs on.
    """

    title: str
    command: str | None
    call: Callable | None
    prepare: Callable = lambda _: nullcontext()
    inputs: tuple[str, ...] = ("small", "large", "long")


@contextmanager
def start_cluster(_):
    (directory := Path("workers").resolve()).mkdir()
    with LoopbackCluster(directory) as cluster:
        cluster.start_worker(), cluster.start_worker()
        cluster.client.wait_for_workers(2, timeout=120)
        yield cluster.address


@contextmanager
def start_live_run(_):
    with start_endless_run("ledger.db") as (_, run_number):
        yield run_number


def replace_with_copy(context):
    context.ledger.close()
    return nullcontext(Path("copy.db").replace("ledger.db"))


def read_training_arrays(_):
    frame = pd.read_csv("../b.csv").drop(columns="id")
    return nullcontext((frame.drop(columns="y").to_numpy(), frame["y"].to_numpy()))


def track_epochs(context):
    with context.ledger.track("loop", learning_rate=0.1) as live_run:
        for epoch in range(100):
            live_run.epoch(loss=1 / (epoch + 1))
        live_run.stop("converged")


def track_xgboost(context):
    with context.ledger.track("xgboost") as live_run:
        XGBClassifier(n_estimators=10, callbacks=[live_run.xgboost_callback()]).fit(*context.value)


def track_lightgbm(context):
    with context.ledger.track("lightgbm") as live_run:
        LGBMClassifier(n_estimators=10, verbose=-1).fit(*context.value, callbacks=[live_run.lightgbm_callback()])


def load_other_model(context):
    return nullcontext(context.ledger.load_model(context.other_run))


# fmt: off
STEPS = (
    Step("`--help`", "--help", None, inputs=("small",)),
    Step("`demo`", "demo", None, inputs=("small",)),
    Step("`init`", "init", lambda c: c.ledger.init(), inputs=("small",)),
    Step("`train`", "train ../a.csv --label y --id id --model m --max-epochs 50",
         lambda c: c.ledger.train("../a.csv", **TRAIN_OPTIONS, max_epochs=50)),
    Step("`train` logistic-regression", "train ../b.csv --label y --id id --model m --algorithm logistic-regression",
         lambda c: c.ledger.train("../b.csv", **TRAIN_OPTIONS, algorithm="logistic-regression")),
    Step("`declare`", "declare v --supplier s --threshold 0",
         lambda c: c.ledger.declare("v", supplier="s", threshold=0)),
    Step("`retrain`", "retrain {other_run} ../a.csv", lambda c: c.ledger.retrain(c.other_run, "../a.csv")),
    Step("`export --model-only`", "export {other_run} --model-only -o model.skops",
         lambda c: c.ledger.export(c.other_run, "model.skops", model_only=True)),
    Step("`runs`", "runs", lambda c: c.ledger.runs()),
    # One epoch of the large table exceeds the limit of a worksheet.
    Step("`trace`", "trace {run} --epochs 1 -o trace.csv", lambda c: c.ledger.worksheet(c.run, 1).save("trace.csv"),
         inputs=("small", "long")),
    Step("`evaluate`", "evaluate {run} ../c.csv", lambda c: c.ledger.evaluate(c.run, "../c.csv")),
    Step("`diagnose`", "diagnose {run}", lambda c: c.ledger.diagnose(c.run)),
    Step("`thresholds`", "thresholds {run} ../c.csv --capacity 100",
         lambda c: c.ledger.thresholds(c.run, "../c.csv", capacity=100)),
    Step("`compare`", "compare {run} {other_run}", lambda c: c.ledger.compare(c.run, c.other_run)),
    Step("`shift`", "shift {run} --threshold 0.1 --reason r",
         lambda c: c.ledger.shift(c.run, threshold="0.1", reason="r")),
    Step("`score`", "score {run} ../c.csv -o out.csv", lambda c: c.ledger.score_to_file(c.run, "../c.csv", "out.csv")),
    Step("`explain`", "explain 77", lambda c: c.ledger.explain(77)),
    Step("`outcomes`", "outcomes m ../c.csv", lambda c: c.ledger.outcomes("m", "../c.csv")),
    Step("`monitor`", "monitor m", lambda c: c.ledger.monitor("m")),
    Step("`reproduce`", "reproduce {run}", lambda c: c.ledger.reproduce(c.run)),
    Step("`reproduce --all`", "reproduce --all --jobs 2", lambda c: c.ledger.reproduce_all(jobs=2),
         inputs=("small", "large")),
    Step("`reproduce --all --scheduler`", "reproduce --all --scheduler {value}",
         lambda c: c.ledger.reproduce_all(scheduler=c.value), start_cluster, ("small", "large")),
    Step("`reproduce --sample 100`", "reproduce --sample 100 --seed 1",
         lambda c: c.ledger.reproduce_all(sample=100, seed=1), inputs=("long",)),
    Step("`model register`", "model register m --owner o --purpose p",
         lambda c: c.ledger.register("m", owner="o", purpose="p")),
    Step("`review`", "review {run} --approve --comment c --actor reviewer",
         lambda c: Ledger(actor="reviewer").review(c.run, approve=True, comment="c")),
    Step("`deploy`", "deploy {run}", lambda c: c.ledger.deploy(c.run)),
    Step("`model show`", "model show m", lambda c: c.ledger.model("m")),
    Step("`model list`", "model list", lambda c: c.ledger.models()),
    Step("`finding open`", f"finding open f --severity low --owner o --due {FAR_DATE}",
         lambda c: c.ledger.open_finding("f", severity="low", owner="o", due=FAR_DATE)),
    Step("`finding amend`", "finding amend 1 --severity medium --reason r",
         lambda c: c.ledger.amend_finding(1, severity="medium", reason="r")),
    Step("`finding list`", "finding list", lambda c: c.ledger.findings()),
    Step("`finding close`", "finding close 1 --reason r", lambda c: c.ledger.close_finding(1, reason="r")),
    Step("`waive`", f"waive scored_unapproved --expires {FAR_DATE} --reason r --actor auditor",
         lambda _: Ledger(actor="auditor").waive("scored_unapproved", expires=FAR_DATE, reason="r")),
    Step("`attach`", "attach {run} ../b.csv", lambda c: c.ledger.attach(c.run, "../b.csv")),
    Step("`attachment list`", "attachment list", lambda c: c.ledger.list_attachments()),
    Step("`attachment save`", "attachment save 1 -o saved.csv", lambda c: c.ledger.save_attachment(1, "saved.csv")),
    Step("`subject show`", "subject show 77", lambda c: c.ledger.show_subject(77)),
    Step("`policy`", "policy", lambda c: c.ledger.policy()),
    Step("`check`", "check", lambda c: c.ledger.check()),
    Step("`record`", "record {run}", lambda c: c.ledger.record(c.run).to_text()),
    Step("`record` as PDF", "record {run} -o record.pdf", lambda c: c.ledger.record(c.run).save("record.pdf")),
    Step("`report --issue` as HTML", f"report {QUARTER} --issue -o report.html",
         lambda c: c.ledger.report(QUARTER, issue=True).save("report.html")),
    Step("`verify`", "verify", lambda c: c.ledger.verify()),
    Step("`checkpoint`", "checkpoint", lambda c: c.ledger.checkpoint()),
    Step("`log`", "log", lambda c: c.ledger.log()),
    Step("`export`", "export {run} -o run.zip", lambda c: c.ledger.export(c.run, "run.zip")),
    Step("`verify` a bundle", "verify run.zip", lambda _: verify_bundle("run.zip")),
    Step("`reproduce` a bundle", "reproduce run.zip", lambda _: reproduce_bundle("run.zip")),
    Step("`backup`", "backup backup.db", lambda c: c.ledger.backup("backup.db")),
    Step("`copy`", "copy copy.db", lambda c: c.ledger.copy("copy.db")),
    Step("`upgrade`, with nothing to do", "upgrade", lambda c: c.ledger.upgrade()),
    Step("`upgrade` from format 1", "upgrade --db format-1.db", lambda _: Ledger("format-1.db").upgrade(),
         lambda _: nullcontext(shutil.copyfile(FORMAT_1_LEDGER, "format-1.db")), ("small",)),
    Step("`retire`", "retire m --reason r", lambda c: c.ledger.retire("m", reason="r")),
    Step("`subject erase`", "subject erase 77 --model m --reason r --yes",
         lambda c: c.ledger.erase_subject(77, model="m", reason="r")),
    Step("`erase`", "erase {run} --reason r --yes", lambda c: c.ledger.erase(c.run, reason="r")),
    Step("`void`", "void {value} --reason r", lambda c: c.ledger.void(c.value, reason="r"),
         lambda c: nullcontext(c.ledger.list_attachments().attachments[0].entry)),
    Step("`attachment erase`", "attachment erase 1 --reason r --yes",
         lambda c: c.ledger.erase_attachment(1, reason="r")),
    # The copy was made before the retirement and the erasures, so the later steps have a deployed run with its rows.
    Step("`restore`", "restore --reason r", lambda c: c.ledger.restore(reason="r"), replace_with_copy),
    Step("`stop`", "stop {value} --reason r", lambda c: c.ledger.stop(c.value, reason="r"), start_live_run),
    Step("`import mlflow`", "import mlflow ../mlflow.db", lambda c: c.ledger.import_mlflow("../mlflow.db")),
    Step("`key show`", "key show", lambda c: c.ledger.show_key()),
    Step("`role grant` admin", "role grant {ledger.actor} admin --key {value}",
         lambda c: c.ledger.grant_role(c.ledger.actor, "admin", key=c.value),
         lambda c: nullcontext(c.ledger.show_key().key)),
    Step("`role grant` validator", "role grant reviewer validator --key {value}",
         lambda c: c.ledger.grant_role("reviewer", "validator", key=c.value),
         lambda _: nullcontext(Ledger(actor="reviewer").show_key().key)),
    Step("`role list`", "role list", lambda c: c.ledger.list_roles()),
    Step("`role revoke`", "role revoke reviewer validator --reason r",
         lambda c: c.ledger.revoke_role("reviewer", "validator", reason="r")),
    Step("`Ledger.list_runs`", None, lambda c: c.ledger.list_runs()),
    Step("`Ledger.list_entries`", None, lambda c: c.ledger.list_entries()),
    Step("`Ledger.list_models`", None, lambda c: c.ledger.list_models()),
    Step("`Ledger.list_findings`", None, lambda c: c.ledger.list_findings()),
    Step("`Ledger.trace`", None, lambda c: c.ledger.trace(c.run, 1), inputs=("small", "long")),
    Step("`Ledger.choose_threshold`", None, lambda c: c.ledger.choose_threshold(c.run, "../c.csv", capacity=100)),
    Step("`Ledger.weights`", None, lambda c: c.ledger.weights(c.run, final=True)),
    Step("`Ledger.load_model`", None, lambda c: c.ledger.load_model(c.other_run)),
    Step("`LoadedModel.predict`", None, lambda c: c.value.predict("../c.csv"), load_other_model),
    Step("`LoadedModel.predict_scores`", None, lambda c: c.value.predict_scores("../c.csv"), load_other_model),
    Step("`LoadedModel.transform`", None, lambda c: c.value.transform("../c.csv"), load_other_model),
    Step("`Ledger.score`", None, lambda c: c.ledger.score("m", "../c.csv")),
    Step("`Ledger.decide`, first call", None, lambda c: c.ledger.decide("m", [0] * 20, id="first")),
    Step("`Ledger.decide`, second call", None, lambda c: c.ledger.decide("m", [1] * 20, id="second")),
    Step("`Ledger.fit` logistic regression", None, lambda c: c.ledger.fit(LogisticRegression(), *c.value),
         read_training_arrays),
    Step("`Ledger.track`, 100 epochs", None, track_epochs),
    Step("`Ledger.track` XGBoost, with its 10 rounds", None, track_xgboost, read_training_arrays),
    Step("`Ledger.track` LightGBM, with its 10 rounds", None, track_lightgbm, read_training_arrays),
    Step("`Ledger.close`", None, lambda c: c.ledger.close()),
)
# fmt: on

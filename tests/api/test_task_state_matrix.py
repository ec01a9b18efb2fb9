"""Every task goes through every state, and its record and report render in both languages and every format."""

import json
import shutil
import subprocess

import pypdf
import pytest
from python_calamine import CalamineWorkbook
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from ledger import RuleError
from ledger.render.charts import to_svg
from tests.support.data import build_claims
from tests.support.forks import IS_THOROUGH
from tests.support.scenario import open_scenario

MODEL = "matrix-model"
FEATURES = ["amount", "witnesses"]
RECORD_SUFFIXES = ("json", "txt", "md", "html", "pdf")
REPORT_SUFFIXES = (*RECORD_SUFFIXES, "xlsx")
TRAIN_OPTIONS = {
    "binary": {"label": "fraud", "max_epochs": 3, "holdout": "0.2"},
    "multiclass": {"label": "damage", "algorithm": "decision-tree", "holdout": "0.2"},
    "regression": {"label": "amount", "features": ["witnesses"], "algorithm": "linear-regression", "holdout": "0.2"},
    "clustering": {"algorithm": "k-means"},
    "projection": {"algorithm": "pca"},
}
# For each task, an estimator whose parameter is rejected inside `fit`, and the label that it is given.
FAILING_FITS = {
    "binary": (LogisticRegression(max_iter=-1), "fraud"),
    "multiclass": (DecisionTreeClassifier(min_impurity_decrease=-1), "damage"),
    "regression": (LinearRegression(tol=-1), "amount"),
    "clustering": (KMeans(n_clusters=10_000), None),
    "projection": (PCA(n_components=10_000), None),
}
EXTERNAL_TASKS = ("tracked", "declared")
TASKS = (*TRAIN_OPTIONS, *EXTERNAL_TASKS)
THRESHOLD_TASKS = ("binary", *EXTERNAL_TASKS)
UNLABELLED_TASKS = ("clustering", "projection")


def create_run(ledger, task):
    if task == "declared":
        ledger.declare(MODEL, supplier="vendor", threshold=9000)
    elif task == "tracked":
        with ledger.track(MODEL, learning_rate=0.1, initial_weights=[0, 0], threshold=9000) as live:
            live.epoch(loss=0.5)
            live.stop("converged", weights=[1, 2])
    else:
        options = {"features": FEATURES} | TRAIN_OPTIONS[task]
        ledger.train(build_claims(120), model=MODEL, seed=1, **options)


def create_failed_run(ledger, task):
    if task in EXTERNAL_TASKS:
        with pytest.raises(ZeroDivisionError), ledger.track(MODEL):
            raise ZeroDivisionError
        return
    estimator, label = FAILING_FITS[task]
    claims = build_claims(120)
    with pytest.raises(ValueError, match="must be|should be"):  # noqa: RUF043
        ledger.fit(estimator, claims[FEATURES], claims[label] if label else None, model=MODEL)


@pytest.fixture(autouse=True)
def cache_charts(monkeypatch):
    """Render each distinct chart once. Most states of a run have the same charts."""
    svg_by_arguments = {}

    def get_svg(*arguments):
        if (key := repr(arguments)) not in svg_by_arguments:
            svg_by_arguments[key] = to_svg(*arguments)
        return svg_by_arguments[key]

    for name in ("html", "pdf"):
        monkeypatch.setattr(f"ledger.render.formats.{name}.to_svg", get_svg)


def read_rendered_text(path):
    if path.suffix == ".pdf" and shutil.which("pdftotext"):  # It is several times as fast as pypdf.
        return subprocess.check_output(["pdftotext", "-raw", path, "-"], text=True)
    if path.suffix == ".pdf":
        return " ".join(page.extract_text() for page in pypdf.PdfReader(path).pages)
    if path.suffix == ".xlsx":
        with CalamineWorkbook.from_path(path) as workbook:
            sheets = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in workbook.sheet_names)
            return " ".join(str(sheet.to_python()) for sheet in sheets)
    return path.read_text()


def render_documents(ledger, run_number=1):
    """Render the record and the report in every language and format, and return their JSON.

    By default the PDF files, which take most of the time, alternate between the two languages.
    """
    languages, entry_count = ("en", "tr"), ledger.verify().entries
    for lang in languages:
        record, report = ledger.record(run_number, lang=lang), ledger.report("2027Q1", lang=lang)
        for document, suffixes in ((record, RECORD_SUFFIXES), (report, REPORT_SUFFIXES)):
            for suffix in suffixes:
                if suffix == "pdf" and lang == languages[entry_count % 2] and not IS_THOROUGH:
                    continue
                text = read_rendered_text(document.save(f"document.{suffix}"))
                assert "matrix" in text, (lang, suffix)
                assert suffix in ("json", "html", "xlsx") or "None" not in text, (lang, suffix)
    return json.loads(record.to_json()), json.loads(report.to_json())


@pytest.mark.parametrize("task", TASKS)
def test_task_renders_in_every_state(task, working_directory):
    """A state that a task cannot reach is rejected, and the documents still render afterwards."""
    with open_scenario(working_directory) as scenario:
        ledger = scenario.analyst

        create_run(ledger, task)
        record, report = render_documents(ledger)
        assert record["task"] == ("binary" if task in EXTERNAL_TASKS else task)
        assert [run["run"] for run in report["runs"]] == [1]

        options = {"scores": "amount", "label": "fraud"} if task in EXTERNAL_TASKS else {}
        if task in UNLABELLED_TASKS:
            with pytest.raises(RuleError):
                ledger.evaluate(1, build_claims(80, first=500))
        else:
            ledger.evaluate(1, build_claims(80, first=500), group="region", **options)
            assert render_documents(ledger)[0]["measured"]["rows"] == 80

        scenario.approve(1)
        record, report = render_documents(ledger)
        assert (record["approval"]["status"], len(report["reviews"])) == ("approved", 1)

        ledger.deploy(1)
        record, report = render_documents(ledger)
        assert (record["in_use"], report["inventory"]["closing"]) == (True, 1)
        assert (report["performance"][0]["current"] is None) == (task in UNLABELLED_TASKS)

        if task in THRESHOLD_TASKS:
            scenario.shift(1, "12000")
            record, report = render_documents(ledger)
            assert (record["threshold"], len(report["threshold_shifts"])) == ("12000", 1)
        else:
            with pytest.raises(RuleError):
                scenario.shift(1, "12000")

        scenario.move_to("2027-02-01")
        ledger.retire(MODEL, reason="withdrawn")
        record, report = render_documents(ledger)
        assert (record["in_use"], report["inventory"]["retired"]) == (False, 1)

        ledger.erase(1, reason="retention ended", with_model=True)
        record, report = render_documents(ledger)
        assert len(record["erasures"]) == 1
        assert "data_erased" in [flag["code"] for flag in report["flags"]]

        create_failed_run(ledger, task)
        record, report = render_documents(ledger, 2)
        assert (record["stop"]["reason"], report["runs_by_stop_reason"]["failed"]) == ("failed", 1)

        issued = scenario.reviewer.report("2027Q1", issue=True)
        assert ledger.verify(against=issued.save("issued.html")).ok

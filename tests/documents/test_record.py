import subprocess
import sys
from contextlib import suppress
from io import BytesIO

import pytest
from pypdf import PdfReader
from sklearn.linear_model import Perceptron

from ledger.documents.messages import LANGUAGES
from ledger.documents.record import build_record
from ledger.render.formats.pdf import to_pdf
from tests.documents.page_text import format_message, render_page, render_text
from tests.support.data import INITIAL_PARAMETERS, build_claims, build_gate
from tests.support.histories import build_all_flags_scenario

INSEPARABLE_TEXT = "no linear boundary separates this table"


def test_xor_record_has_expected_json_values(analyst_ledger):
    analyst_ledger.train(build_gate("xor"), "fraud", stop_at_epoch=14, **INITIAL_PARAMETERS)
    analyst_ledger.shift(1, threshold="0.05", reason="capacity")
    run = analyst_ledger.record(1).to_dict()
    expected = {
        "features": ["early", "large"],
        "learning_rate": "0.1",
        "initial_weights": ["0.5", "0.3"],
        "initial_bias": "-0.1",
        "corrections": 36,
        "cycle": {"first_epoch": 12, "period": 1},
        "final_weights": ["-0.1", "0"],
        "final_bias": "0.1",
        "threshold": "0.05",
        "started_at": "2027-02-01T09:00:00Z",
    }
    assert {key: run[key] for key in expected} == expected
    stop = {"reason": "manual_stop", "epoch": 14, "errors": 4, "trigger": "planned", "by": "analyst"}
    assert stop.items() <= run["stop"].items()
    assert (run["errors_per_epoch"][:3], sum(run["errors_per_epoch"])) == ([1, 2, 2], 36)
    assert run["weights_by_epoch"][1] == {"epoch": 1, "weights": ["0.4", "0.2"], "bias": "-0.2"}


def test_inseparability_is_stated_only_after_cycle_or_diagnosis(analyst_ledger):
    early, late = (
        analyst_ledger.train(build_gate("xor"), "fraud", stop_at_epoch=epoch, **INITIAL_PARAMETERS)
        for epoch in (11, 12)
    )
    assert INSEPARABLE_TEXT not in render_text(early)
    assert "with 3 of 4 rows misclassified in that epoch" in render_text(early)
    assert INSEPARABLE_TEXT in render_text(late)
    analyst_ledger.diagnose(early)
    assert INSEPARABLE_TEXT in render_text(analyst_ledger.record(early))


def test_shaded_polygon_is_predicted_positive_region(analyst_ledger):
    analyst_ledger.train(build_gate("and"), "fraud", **INITIAL_PARAMETERS)
    analyst_ledger.shift(1, threshold="-0.15", reason="capacity")
    boundary = analyst_ledger.record(1)["decision_line"]
    for line in boundary["lines"]:
        assert [0.3 * x + 0.2 * y - 0.4 for x, y in line["ends"]] == pytest.approx([float(line["threshold"])] * 2)
    sums = [0.3 * x + 0.2 * y - 0.4 for x, y in boundary["flagged_side"]]
    assert min(sums) == pytest.approx(-0.15)
    assert max(sums) > 0


def test_training_metrics_are_not_shown_as_test_metrics(analyst_ledger):
    run = analyst_ledger.train(build_gate("and"), "fraud")
    assert run["measured"] is None
    assert "No measurement on test data is recorded." in render_text(run)
    assert "Metrics on the 4 training rows are not a test" in render_text(run)
    assert [flag["code"] for flag in run["cautions"]] == ["no_test_data", "not_replayed"]
    assert run["flags"] == []


def test_trained_page_lists_preprocessing_steps_and_excluded_columns(analyst_ledger):
    run = analyst_ledger.train(
        build_claims().assign(seen="2027-01-05", note="x"), "fraud", ignore=["note"], holdout="0.2", seed=1
    )
    text = render_text(run.to_brief())
    for fragment in (
        "identifiers: claim_id",
        "dates: seen",
        "request: note",
        "region (3)",
        "median: policy_months",
        "60 holdout",
    ):
        assert fragment in text


def test_record_contains_no_cell_value(analyst_ledger):
    table = build_claims()
    run = analyst_ledger.train(table, "fraud", id="claim_id")
    analyst_ledger.score(run, table, id="claim_id")
    html = analyst_ledger.record(run).to_html()
    assert "C-00018" not in html
    assert str(table.amount.median()) not in html


def test_long_wide_run_is_complete_in_json_and_truncated_on_page(analyst_ledger):
    wide_table = build_gate("xor").assign(**{f"zero {number}": 0 for number in range(60)})
    run = analyst_ledger.train(wide_table, "fraud", stop_at_epoch=3000)
    assert (len(run["errors_per_epoch"]), len(run["final_weights"])) == (3000, 62)
    assert [run["weights_by_epoch"][end]["epoch"] for end in (0, -1)] == [0, 3000]
    assert "Of its 3,000 epochs" in render_text(run)
    assert "The 40 largest of 62 are shown" in render_text(run)


def test_reason_truncated_on_first_page_appears_in_full_later(analyst_ledger):
    reason = "the errors had levelled off, and " * 20 + "so it was stopped"
    assert reason in render_text(analyst_ledger.train(build_gate("xor"), "fraud", stop_at_epoch=3, reason=reason))


def test_plateau_errors_are_attributed_to_final_model(analyst_ledger):
    inputs, estimator = build_gate("xor")[["early", "large"]], Perceptron()
    run = analyst_ledger.fit(estimator, inputs, build_gate("xor").fraud)
    error_count = (estimator.predict(inputs) != build_gate("xor").fraud).sum()
    assert (
        f"stopped with errors remaining: the final model misclassifies {error_count} of 4 training rows"
        in render_text(run)
    )
    assert "in that epoch" not in render_text(run)


def test_long_parameter_is_complete_in_json_and_truncated_on_page(analyst_ledger):
    with analyst_ledger.track("net", params={"prompt": "x" * 100_000}) as live:
        live.stop("converged")
    run = analyst_ledger.record(1)
    assert len(run["params"]["prompt"]) == 100_000
    assert "[+99,000 characters]" in render_text(run)


@pytest.mark.parametrize(
    ("algorithm", "label", "heading"),
    [
        ("logistic-regression", "fraud", "heading.calibration"),
        ("decision-tree", "region", "confusion.matrix"),
        ("linear-regression", "policy_months", "figure.rmse"),
        ("k-means", None, "label.initial_arrays"),
        ("pca", None, "heading.training_figures"),
    ],
)
def test_record_shows_metrics_of_its_task_in_both_languages(analyst_ledger, algorithm, label, heading):
    run = analyst_ledger.train(
        build_claims(120).dropna(), label, algorithm=algorithm, seed=1, holdout="0.25" if label else None
    )
    for lang in LANGUAGES:
        assert format_message(lang, heading) in render_text(run, lang=lang)
        assert format_message(lang, "label.stop") in render_text(run.to_brief(), lang)
    assert "perceptron" not in render_text(run)


@pytest.mark.parametrize("lang", LANGUAGES)
def test_tracked_and_vendor_metadata_is_marked_as_declared(analyst_ledger, lang):
    with analyst_ledger.track("net", learning_rate=0.01, initial_weights=[0.1, 0.2]) as live:
        live.epoch(loss=0.5)
        assert format_message(lang, "stop_reason.no_stop") in render_text(analyst_ledger.record(1), lang=lang)
        live.stop("converged", weights=[0.3, 0.4], metrics={"auc": 0.91})
    tracked = render_text(analyst_ledger.record(1), lang=lang)
    assert tracked.count(format_message(lang, "duty.declared", trained_by="analyst")) == 3
    assert format_message(lang, "measured.declared", trained_by="analyst") in tracked
    vendor = render_text(
        analyst_ledger.declare("bought", supplier="vendor", threshold="0.7", claims=["99% accurate"]), lang=lang
    )
    for key in ("stop.elsewhere", "duty.learning_rate.unknown", "measured.never", "replay.impossible.declare"):
        assert format_message(lang, key) in vendor


@pytest.mark.parametrize("lang", LANGUAGES)
def test_failed_run_shows_exception(analyst_ledger, lang):
    with suppress(ZeroDivisionError), analyst_ledger.track("net"):
        raise ZeroDivisionError("empty batch")
    assert "ZeroDivisionError: empty batch" in render_text(analyst_ledger.record(1), lang=lang)


@pytest.mark.parametrize("lang", LANGUAGES)
def test_erased_record_lists_erased_blobs_and_no_category_name(analyst_ledger, lang):
    analyst_ledger.train(build_claims(), "fraud", stop_at_epoch=3)
    analyst_ledger.evaluate(1, build_claims(first=1001), group="region")
    assert "coast" in render_text(analyst_ledger.record(1), lang=lang)
    analyst_ledger.erase(1, reason="retention period", with_model=True)
    run = analyst_ledger.record(1, lang=lang)
    assert {blob["role"] for blob in run["erasures"][0]["erased"]} == {"table", "encoding", "groups"}
    assert [blob["role"] for blob in run["stored"]] == ["history"]
    assert format_message(lang, "holds.training_rows") in render_text(run, lang=lang)
    assert "coast" not in run.to_html()


def test_model_as_of_date_has_run_threshold_and_approval_of_that_date(year_ledger):
    days = ("2027-01-19", "2027-03-14", "2027-03-15", "2027-07-05", "2027-11-30")
    statuses = [year_ledger.model("Claims", as_of=day) for day in days]
    assert [(status["run"], status["threshold"]) for status in statuses] == [
        (None, None),
        (1, "0"),
        (1, "0.2"),
        (3, "0.5"),
        (None, None),
    ]
    assert [status["approval"]["status"] for status in statuses[1:4]] == ["approved", "stale", "approved"]
    assert "Approved by reviewer on 2027-01-20" in render_text(statuses[1])


@pytest.mark.parametrize("lang", LANGUAGES)
def test_summary_fits_one_page_with_all_flags_and_long_texts(lang):
    record = build_record(build_all_flags_scenario("A Long Winded Name " * 100).build_view(), 1)
    second_page = PdfReader(BytesIO(to_pdf(render_page(record, lang)))).pages[1]
    assert second_page.extract_text().startswith(format_message(lang, "heading.contents"))


def test_english_record_imports_no_numeric_library_and_no_babel():
    script = (
        "import sys; from tests.support.histories import build_all_flags_scenario;"
        "from ledger.documents import notice, record, report_builder; from ledger.render import pages;"
        "pages.render_record_page(record.build_record(build_all_flags_scenario().build_view(), 1));"
        "print(sorted({'numpy', 'pyarrow', 'pandas', 'sklearn', 'babel'} & set(sys.modules)))"
    )
    root = __file__.rsplit("tests", 1)[0]
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=root).stdout == "[]\n"

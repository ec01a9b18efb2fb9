"""Statements in documents that could mislead a reader."""

import copy
import zipfile
from contextlib import suppress
from fractions import Fraction

import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Perceptron
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from ledger.documents.flag_summaries import explain_flag
from ledger.documents.json_struct import JsonMap
from ledger.documents.messages import MessageFormatter
from ledger.render.block_formatter import BlockFormatter
from ledger.render.blocks import Grid, Paragraph, is_callout
from ledger.render.sections.overview_sections import format_checked_value
from tests.documents.page_text import render_page, render_text
from tests.support.data import INITIAL_PARAMETERS, build_claims, build_gate

FEATURES = ["early", "large"]


def list_callout_tones(run):
    return [block.tone for block in render_page(run).blocks if isinstance(block, Paragraph) and is_callout(block)]


def test_unconverged_run_gets_callout(analyst_ledger):
    runs = [
        analyst_ledger.train(table, "fraud", stop_at_epoch=epoch, **INITIAL_PARAMETERS)
        for table, epoch in ((build_gate("and"), 9), (build_gate("xor"), 3), (build_gate("xor"), 14))
    ]
    runs.append(analyst_ledger.fit(Perceptron(), build_gate("xor")[FEATURES], build_gate("xor").fraud))
    assert [list_callout_tones(run) for run in runs] == [[], ["medium"], ["high"], ["medium"]]


def test_cycle_with_holdout_refers_to_training_rows(analyst_ledger):
    text = render_text(analyst_ledger.train(pd.concat([build_gate("xor")] * 5), "fraud", holdout="0.2", seed=1))
    assert "no linear boundary separates the training rows" in text
    assert "separates this table" not in text


def test_default_threshold_of_tracked_run_is_not_expected_as_declared(analyst_ledger):
    for options in ({}, {"threshold": "0.7"}):
        with analyst_ledger.track("net", learning_rate=0.01, **options) as live:
            live.stop("manual_stop")
    assumed, stated = render_text(analyst_ledger.record(1)), render_text(analyst_ledger.record(2))
    assert "0.5 on 2027-02-01; no shift is recorded. This is trainledger's default" in assumed
    assert "0.7 on 2027-02-01; no shift is recorded. Declared by analyst" in stated
    assert "0.01. Declared by analyst" in stated


def test_run_without_model_shows_no_threshold_and_no_replay_command(analyst_ledger):
    with suppress(Exception):
        analyst_ledger.fit(LogisticRegression(alpha=-1), build_gate("and")[FEATURES], build_gate("and").fraud)
    text = render_text(analyst_ledger.record(1))
    assert "there is no model to apply it to" in text
    assert "trainledger reproduce" not in text


def test_pipeline_digest_and_weights_are_not_attributed_to_table(analyst_ledger):
    text = render_text(
        analyst_ledger.fit(
            make_pipeline(StandardScaler(), LogisticRegression()), build_gate("and")[FEATURES], build_gate("and").fraud
        )
    )
    assert "SHA-256 of X and y" in text
    assert "Table's SHA-256" not in text
    assert "what the pipeline's earlier steps produce" in text


def test_decision_boundary_is_also_given_as_formula(analyst_ledger):
    assert "when 0.3 × early + 0.2 × large − 0.4 is above 0." in render_text(
        analyst_ledger.train(build_gate("and"), "fraud", **INITIAL_PARAMETERS)
    )


def test_record_and_report_give_errors_at_effective_threshold(analyst_ledger):
    analyst_ledger.train(build_gate("and"), "fraud", **INITIAL_PARAMETERS)
    analyst_ledger.evaluate(1, pd.concat([build_gate("and"), build_gate("and")]))
    analyst_ledger.shift(1, threshold="-0.15", reason="more reviewers")
    analyst_ledger.deploy(1, without_approval=True, reason="pilot")
    report = analyst_ledger.report("2027Q1")
    current = report["performance"][0]["current"]
    assert (current["threshold"], current["accuracy"], current["precision"]) == ("-0.15", 0.75, 0.5)
    assert "recounted at this threshold" in render_text(report)
    assert "2 false positives\n4 true negatives" in render_text(analyst_ledger.record(1))


def test_bundled_record_lists_commands_that_need_no_ledger(analyst_ledger, tmp_path):
    analyst_ledger.train(build_gate("and"), "fraud")
    analyst_ledger.export(1, tmp_path / "run.zip", without_data=True)
    text = zipfile.ZipFile(tmp_path / "run.zip").read("record.md").decode()
    assert "trainledger verify BUNDLE.zip\ntrainledger reproduce BUNDLE.zip --data FILE\n" in text


@pytest.mark.parametrize("with_model", [False, True])
def test_erased_record_offers_replay_only_if_it_succeeds(analyst_ledger, with_model):
    rows = (build_gate("xor")[FEATURES], build_gate("xor").fraud)
    runs = {
        analyst_ledger.train(build_gate("and"), "fraud").number: build_gate("and"),
        analyst_ledger.fit(LogisticRegression(), *rows).number: rows,
    }
    for (run, data), instruction in zip(runs.items(), ("reproduce 1 --data FILE", "data=(X, y)"), strict=True):
        analyst_ledger.erase(run, reason="retention period", with_model=with_model)
        text, can_replay = (
            render_text(analyst_ledger.record(run)),
            analyst_ledger.reproduce(run, data).verdict == "identical",
        )
        assert (instruction in text, "can still replay" in text, "can no longer be" in text) == (
            can_replay,
            can_replay,
            not can_replay,
        )
        assert can_replay != with_model


def test_trained_page_names_next_step(analyst_ledger):
    assert "Next: trainledger evaluate 1 DATA" in render_text(
        analyst_ledger.train(build_gate("and"), "fraud").to_brief()
    )


@pytest.mark.parametrize(("rate", "expected"), [("fnr", "8.7% in one group to 34.2%"), ("mae", "0.087 in one group")])
def test_disparity_flag_formats_rates_as_percentages_and_mae_as_number(rate, expected):
    evidence = {"column": "region", "rate": rate, "lowest": 0.087, "highest": 0.342, "limit": "1.25"}
    assert expected in explain_flag(MessageFormatter(), "group_disparity", 1, JsonMap(evidence)).message


def test_rounded_contributions_are_short_and_sum_to_total(analyst_ledger):
    table = build_claims().dropna()
    analyst_ledger.train(table, "fraud", standardize=True, stop_at_epoch=5)
    analyst_ledger.train(table, "fraud", algorithm="logistic-regression", seed=1)
    analyst_ledger.fit(LinearSVC(), table[["amount", "policy_months"]], table.fraud)
    for run in (1, 2, 3):
        analyst_ledger.score(run, table.head(5), id="claim_id")
    grids = [block for block in render_page(analyst_ledger.explain("C-00005")).blocks if isinstance(block, Grid)]
    assert len(grids) == 3
    for grid in grids:
        *amounts, total = (row[-1] for row in grid.rows)
        assert sum(map(Fraction, amounts)) == Fraction(total)
        assert max(map(len, amounts)) < 10


def test_score_just_above_threshold_is_not_rounded_to_it(analyst_ledger):
    analyst_ledger.train(build_gate("and"), "fraud", **INITIAL_PARAMETERS)
    analyst_ledger.shift(1, threshold="0.1", reason="capacity")
    analyst_ledger.score(1, pd.DataFrame({"id": ["a"], "early": ["1.0000012"], "large": [1]}), id="id")
    assert "its score, 0.1000004, was above that day's threshold, 0.1." in render_text(analyst_ledger.explain("a"))


def test_report_warns_of_quarter_before_ledger_creation(analyst_ledger):
    warning = "The ledger was created on 2027-01-01, and does not cover earlier days"
    assert [warning in render_text(analyst_ledger.report(period)) for period in ("2026Q4", "2027Q1")] == [
        True,
        False,
    ]


def test_run_list_is_table_at_80_columns(analyst_ledger):
    analyst_ledger.train(build_gate("and"), "fraud", model="motor-claims")
    analyst_ledger.train(build_gate("and"), "fraud", model="motor-claims", algorithm="logistic-regression")
    assert analyst_ledger.list_runs().to_text(80).split("\n")[0].split()[:3] == ["Run", "Model", "Algorithm"]


def test_estimator_with_custom_decision_rule_shows_no_threshold(analyst_ledger):
    table = build_claims().dropna()
    run = analyst_ledger.fit(LogisticRegression(), table[["amount"]], table.fraud)
    text = render_text(copy.replace(run, own_rule=True, threshold=None, decision_line=None))
    assert "has its own decision rule" in text
    assert "exactly on the threshold" not in text


def test_cautions_cover_review_and_not_deployment(analyst_ledger):
    text = render_text(analyst_ledger.train(build_gate("xor"), "fraud", stop_at_epoch=3))
    assert "Once under review, it would raise: No test data; Replay due." in text
    assert "its use could raise more" in text


def test_export_receipt_states_which_rows_the_bundle_has(analyst_ledger):
    def export_run(run, **options):
        summary = analyst_ledger.export(run, "run.zip", **options)
        text = summary.to_text(1000)
        return summary.has_rows, "with its data rows" in text, summary.replay_input, "trainledger reproduce" in text

    analyst_ledger.train(build_gate("and"), "fraud")
    analyst_ledger.declare("vendor", supplier="supplier", threshold=0)
    assert export_run(1) == (True, True, "stored", True)
    assert export_run(1, without_data=True) == (False, False, "table", True)
    assert export_run(2) == (False, False, None, False)
    analyst_ledger.erase(1, reason="retention period")
    assert export_run(1) == (False, False, "table", True)


@pytest.mark.parametrize(
    ("metric", "value", "expected"),
    [("fpr", 0.0004, "0.04%"), ("recall", 0.9996, "99.96%"), ("mae", 0.0002, "0.0002"), ("auc", 0.81234, "0.812")],
)
def test_report_does_not_round_metric_to_0_or_1(metric, value, expected):
    assert format_checked_value(metric, value, None, BlockFormatter()).text == expected

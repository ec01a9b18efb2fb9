"""The report on a year in which a classifier drifts from July, and its outcomes arrive two months late."""

from copy import replace
from io import BytesIO

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pypdf import PdfReader
from sklearn.metrics import recall_score

from ledger.documents.messages import LANGUAGES
from ledger.documents.report_content import decode_report
from ledger.render.blocks import TimeChart
from ledger.render.formats.pdf import to_pdf
from tests.documents.page_text import format_message, render_page, render_text
from tests.support.scenario import open_scenario


def build_cases(month, row_count=200):
    """From month 7, the amounts rise and fraud no longer grows with `risk`."""
    rng = np.random.default_rng(month)
    risk, amount = rng.normal(size=row_count).round(3), rng.normal(2 * (month >= 7), size=row_count).round(3)
    is_fraud = (-0.5 if month >= 7 else 3) * risk + rng.normal(size=row_count) > 0.5
    cost = (100 + 10 * risk + rng.normal(0, 3, row_count)).round(2)
    ids = [f"M{month}-{index}" for index in range(row_count)]
    return pd.DataFrame({"id": ids, "risk": risk, "amount": amount, "fraud": is_fraud.astype(int), "cost": cost})


def play_year(scenario):
    """Return the decisions of "claims" by month, and the issued reports of the first two quarters."""
    analyst, decisions, issued = scenario.analyst, {}, []
    options = {"id": "id", "holdout": "0.2", "seed": 1}
    analyst.register("claims", owner="Claims unit", purpose="Select claims", tier="1", limits=["recall>=0.6"])
    analyst.register("pricing", owner="Actuarial unit", purpose="Estimate costs", limits=["actual_to_expected<=1.1"])
    training = build_cases(0, 600)
    analyst.train(
        training, "fraud", features=["risk", "amount"], model="claims", algorithm="logistic-regression", **options
    )
    analyst.train(training, "cost", features=["risk"], model="pricing", algorithm="linear-regression", **options)
    for run in (1, 2):
        scenario.approve_and_deploy(run)
    for month in range(1, 13):
        scenario.move_to(f"2027-{month:02}-05")
        if month in (4, 7):
            issued.append(scenario.reviewer.report(f"2027Q{month // 3}", issue=True))
        if month == 5:
            scenario.shift(1, "0.55", propose=True)
            scenario.approve(1)
        scenario.move_to(f"2027-{month:02}-15")
        decisions[month] = analyst.score("claims", build_cases(month), id="id")["decision"]
        if month > 2:
            analyst.outcomes("claims", build_cases(month - 2)[["id", "fraud"]])
        if month % 3 == 2:
            analyst.score("pricing", build_cases(month), id="id")
            analyst.outcomes("pricing", build_cases(month)[["id", "cost"]])
    scenario.move_to("2027-12-21").shift(1, "0.4", propose=True)
    return decisions, issued


@pytest.fixture(scope="module")
def year(tmp_path_factory):
    with open_scenario(tmp_path_factory.mktemp("committee"), "2027-01-01") as scenario:
        decisions, issued = play_year(scenario)
        ledger = scenario.move_to("2028-01-10").reviewer
        return decisions, issued, ledger.report("2027Q4")


def compute_recall(decisions, months):
    y_true = np.concatenate([build_cases(month)["fraud"] for month in months])
    return recall_score(y_true, np.concatenate([decisions[month] for month in months]).astype(int))


def test_trend_equals_scikit_learn_on_known_outcomes(year):
    decisions, _, report = year
    claims, pricing = report.models
    expected = [compute_recall(decisions, months) for months in ([1, 2, 3], [4, 5, 6], [7, 8, 9], [10])]
    assert [point.value for point in claims.trend] == pytest.approx(expected)
    assert [point.status for point in claims.trend] == ["met", "met", "breached", "breached"]
    assert (claims.tier, claims.owner, claims["threshold"], claims.decision_count) == ("1", "Claims unit", "0.55", 600)
    assert claims.worst_flag.code == "performance_breach"
    assert (pricing.metric, pricing.threshold, pricing.trend[-1].status) == ("actual_to_expected", None, "met")


def test_flags_have_owner_and_age_and_matters_include_pending_proposal(year):
    report = year[2]
    opening_dates = {flag.code: flag.opened_on for flag in report.flags if flag.model == "claims"}
    assert opening_dates == {"performance_breach": "2027-09-15", "drift": "2027-07-15", "not_replayed": "2027-01-01"}
    assert report.flags[0].owner == "Claims unit"
    matters = [(matter.code, matter.models, matter.age_days) for matter in report.matters]
    assert matters == [("performance_breach", ["claims"], 107), ("shift_proposed", ["claims"], 10)]
    assert "proposed a shift to 0.4" in render_text(report)


def test_late_outcomes_restate_issued_quarter_until_a_report_lists_them(year):
    decisions, (first, second), report = year
    assert first.restatements == []
    for later, period, months in [(second, "2027Q1", [1, 2, 3]), (report, "2027Q2", [4, 5, 6])]:
        (restatement,) = later.restatements
        assert (restatement.kind, restatement.model, restatement.restates) == ("outcomes", "claims", [period])
        assert restatement.before.value == pytest.approx(compute_recall(decisions, months[:1]))
        assert restatement.after.value == pytest.approx(compute_recall(decisions, months))
        assert restatement.recorded_at.startswith(f"2027-{months[-1] + 2:02}-15"), "its last outcomes, not any later"
    assert decode_report(second.to_json()).restatements == second.restatements


def test_adoption_of_proposal_is_not_listed_as_a_closed_flag(year):
    assert year[1][1].closed_flags == []


@pytest.mark.parametrize("lang", LANGUAGES)
def test_model_section_has_chart_with_markers_and_never_says_no_evidence(year, lang, tmp_path):
    report = year[2]
    chart = next(block for block in render_page(report, lang).blocks if isinstance(block, TimeChart))
    assert (len(chart.periods), len(chart.panels)) == (12, 3)
    assert [day for day, _ in chart.markers] == ["2027-01-01", "2027-05-05"]
    assert format_message(lang, "performance.no_evidence") not in render_text(report, lang)


def test_terminal_shows_models_in_tables_and_breach_as_percentage(year):
    text = year[2].to_text(width=100)
    overview = text[text.rindex("Models in use\n", 0, text.index("Matters for")) : text.index("Matters for")]
    assert [line.split()[0] for line in overview.splitlines() if line.startswith(("claims", "pricing"))] == [
        "claims",
        "pricing",
    ] * 2
    breach = next(flag for flag in year[2].flags if flag.code == "performance_breach")
    assert f"was {breach.evidence.value:.1%}".replace(".0%", "%") in breach.message


def test_pooled_value_of_several_runs_is_not_said_to_miss_the_limit(year):
    report = year[2]
    trend = [replace(point, runs=[1, 3], value=0.7, status="breached") for point in report.models[0].trend]
    text = render_text(replace(report, models=[replace(report.models[0], trend=trend)]), "en")
    assert "at least one is outside it" in text and "That is outside the limit" not in text


def test_workbook_has_models_and_months(year, tmp_path):
    sheets = openpyxl.load_workbook(year[2].save(tmp_path / "report.xlsx"))
    assert [row[0] for row in sheets["Models in use"].values] == ["Model", "claims", "pricing"]
    assert sheets["Monitoring by month"].max_row == 1 + 12 + 4
    assert "No evidence" not in str([list(sheet.values) for sheet in sheets])


@pytest.mark.parametrize(("model_count", "lang"), [(1, "en"), (12, "tr"), (60, "en")])
def test_first_page_has_models_and_matters(year, model_count, lang):
    report = year[2]
    models = [replace(report.models[0], model=f"model-{index:02}", months=[]) for index in range(model_count)]
    matters = [replace(report.matters[0], models=[model.model for model in models])] * 6
    page = render_page(replace(report, models=models, matters=matters), lang)
    first_page, *other_pages = (item.extract_text() for item in PdfReader(BytesIO(to_pdf(page))).pages[:4])
    assert [model.model for model in models if model.model in first_page] == [model.model for model in models[:12]]
    assert format_message(lang, "overview.more_matters", count=1) in first_page
    assert all(model.model in "".join(other_pages) for model in models[12:])


def test_flag_raised_and_cleared_on_one_day_is_listed_as_closed(tmp_path):
    with open_scenario(tmp_path, "2027-02-01") as scenario:
        scenario.analyst.deploy(scenario.declare_run(), without_approval=True, reason="pilot")
        review = scenario.approve(1)
        (flag,) = scenario.analyst.report("2027Q1").closed_flags
    assert (flag.code, flag.closure.entry, flag.closure.on) == ("in_use_unapproved", review.entry, "2027-02-01")


def test_age_of_reopened_flag_counts_from_reopening(tmp_path):
    with open_scenario(tmp_path, "2027-01-01") as scenario:
        scenario.analyst.deploy(scenario.declare_run(), without_approval=True, reason="pilot")
        scenario.move_to("2027-03-01").approve(1)
        scenario.move_to("2027-03-03").reviewer.review(1, approve=False, comment="errors have grown")
        flag = scenario.move_to("2027-04-05").analyst.report("2027Q1").flags[0]
    assert (flag.code, flag.opened_on, flag.age_days) == ("in_use_unapproved", "2027-03-03", 28)

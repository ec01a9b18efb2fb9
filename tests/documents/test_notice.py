from fractions import Fraction

import pytest

from ledger.documents.messages import LANGUAGES
from tests.documents.page_text import format_message, render_text
from tests.support.data import INITIAL_PARAMETERS, build_claims, build_gate
from tests.support.scenario import set_clock

CASES = build_gate("and").drop(columns="fraud").assign(id=["a", "b", "c", "d"])


def test_notice_states_whether_shift_changed_outcome(analyst_ledger):
    analyst_ledger.train(build_gate("and"), "fraud", **INITIAL_PARAMETERS)
    analyst_ledger.shift(1, threshold="-0.15", reason="more reviewers")
    analyst_ledger.score(1, CASES, id="id")
    changed, unchanged = analyst_ledger.explain("c"), analyst_ledger.explain("d")
    (decision,) = changed["decisions"]
    assert (decision["score"], decision["threshold"], decision["decision"]) == ("-0.1", "-0.15", 1)
    assert [contribution["amount"] for contribution in decision["contributions"]] == ["0.3", "0", "-0.4"]
    assert [notice["decisions"][0]["shift_changed_outcome"] for notice in (changed, unchanged)] == [True, False]
    assert "at 0, your case would not have been flagged" in render_text(changed)
    assert "at 0, your case would also have been flagged" in render_text(unchanged)
    assert "It is not a probability" in render_text(changed)


def test_notice_compares_outcome_with_initial_threshold_after_two_shifts(analyst_ledger):
    analyst_ledger.train(build_gate("and"), "fraud", **INITIAL_PARAMETERS)
    for threshold in ("0.5", "0.6"):
        analyst_ledger.shift(1, threshold=threshold, reason="capacity")
    analyst_ledger.score(1, CASES, id="id")
    notice = analyst_ledger.explain("d")
    assert notice["decisions"][0]["shift_changed_outcome"]
    assert "began with, 0, the outcome would have been the opposite" in render_text(notice)


def test_backdated_shift_leaves_notice_unchanged(analyst_ledger):
    analyst_ledger.train(build_gate("and"), "fraud", **INITIAL_PARAMETERS)
    analyst_ledger.score(1, CASES, id="id")
    before = analyst_ledger.explain("d").to_json()
    with set_clock("2027-03-01"):
        analyst_ledger.shift(1, threshold="5", reason="hindsight", effective="2027-02-01")
        assert analyst_ledger.explain("d").to_json() == before


@pytest.mark.parametrize("algorithm", ["perceptron", "logistic-regression"])
def test_contributions_sum_to_total_and_note_imputed_value(analyst_ledger, algorithm):
    analyst_ledger.train(build_claims(), "fraud", algorithm=algorithm, standardize=True, seed=1)
    analyst_ledger.score(1, build_claims(100), id="claim_id")
    notice = analyst_ledger.explain("C-00097")
    (decision,) = notice["decisions"]
    assert sum(Fraction(contribution["amount"]) for contribution in decision["contributions"]) == Fraction(
        decision["total"]
    )
    assert (decision["total"] == decision["score"]) == (algorithm == "perceptron")
    for lang in LANGUAGES:
        assert format_message(lang, "notice.note.median", value=format_message(lang, "notice.blank")) in render_text(
            notice, lang
        )


@pytest.mark.parametrize("lang", LANGUAGES)
def test_notice_of_decision_tree_has_no_contributions(analyst_ledger, lang):
    analyst_ledger.train(build_claims(), "fraud", algorithm="decision-tree", seed=1)
    analyst_ledger.score(1, build_claims(5, first=1001), id="claim_id")
    notice = analyst_ledger.explain("C-01005")
    assert notice["decisions"][0]["contributions"] is None
    assert format_message(lang, "notice.not_available") in render_text(notice, lang)

"""The out-of-time holdout."""

import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from ledger import InputError, reproduce_bundle

CUTOFF, TRAINING_ROW_COUNT = "2026-04-01", 90
OPTIONS = {"label": "outcome", "positive": "claim", "id": "policy_id", "features": ["age"], "model": "motor"}
OPTIONS |= {"split_by": "started_on", "cutoff": CUTOFF}


def test_model_is_fitted_before_the_cutoff_and_evaluated_from_it(analyst_ledger, policies):
    table = policies.sample(frac=1, random_state=0)
    run = analyst_ledger.train(table, **OPTIONS, algorithm="logistic-regression", standardize=False)
    earlier, later = table[table["started_on"] < CUTOFF], table[table["started_on"] >= CUTOFF]
    expected = LogisticRegression().fit(earlier[["age"]], earlier["outcome"] == "claim")
    assert float(run.final_weights[0]) == pytest.approx(expected.coef_[0, 0])
    assert (run.data.training_rows, run.data.split_by, run.data.cutoff) == (len(earlier), "started_on", CUTOFF)
    assert run.measured.auc == pytest.approx(roc_auc_score(later["outcome"] == "claim", later["age"]))
    assert all("started_on" in analyst_ledger.record(run, lang=lang).to_text() for lang in ("en", "tr"))


@pytest.mark.parametrize("algorithm", ["perceptron", "decision-tree", "lightgbm"])
def test_split_is_replayed_from_ledger_bundle_and_file(analyst_ledger, policies, algorithm):
    policies.to_csv("policies.csv", index=False)
    run = analyst_ledger.train("policies.csv", **OPTIONS, algorithm=algorithm)
    analyst_ledger.export(run, "run.zip")
    analyst_ledger.export(run, "bare.zip", without_data=True)
    replays = (analyst_ledger.reproduce(run), reproduce_bundle("run.zip"), reproduce_bundle("bare.zip", data=policies))
    assert [replay.verdict for replay in replays] == ["identical"] * 3
    with pytest.raises(InputError, match="original dates"):
        analyst_ledger.reproduce(run, data=policies.assign(started_on=policies["started_on"].to_numpy()[::-1]))


def test_subject_erasure_keeps_the_other_rows_on_their_sides(analyst_ledger, policies):
    run = analyst_ledger.train(policies, **OPTIONS, algorithm="logistic-regression")
    for identifier in ("P-1-3", "P-1-100"):
        analyst_ledger.erase_subject(identifier, model="motor", reason="request")
    analyst_ledger.shift(run, threshold="0.4", reason="capacity")
    assert analyst_ledger.list_entries(last=1).entries[0].kind == "threshold_shifted"
    [shift] = analyst_ledger.record(run).threshold_shifts
    assert [sum(impact.after.to_dict().values()) for impact in shift.impacts] == [TRAINING_ROW_COUNT - 1, 29]
    assert analyst_ledger.reproduce(run, data=policies).verdict == "identical"


@pytest.mark.parametrize(
    "convert",
    [
        lambda dates: dates,
        lambda dates: dates.dt.date,
        lambda dates: dates.dt.tz_localize("Europe/Istanbul"),
        lambda dates: dates.dt.strftime("%d.%m.%Y"),
        lambda dates: dates.dt.strftime("%d/%m/%Y 23:59"),
        lambda dates: dates.dt.strftime("%m/%d/%Y"),
        lambda dates: dates.dt.strftime("%Y-%m-%dT00:30:00+03:00"),
        lambda dates: dates.dt.strftime("%Y%m%d").astype(int),
    ],
)
def test_date_formats_give_the_same_split(analyst_ledger, policies, convert):
    table = policies.assign(started_on=convert(pd.to_datetime(policies["started_on"])))
    assert analyst_ledger.train(table, **OPTIONS, max_epochs=1).data.training_rows == TRAINING_ROW_COUNT


@pytest.mark.parametrize(
    ("dates", "options", "message"),
    [
        (["01/02/2026", "03/05/2026"], {}, "day or the month"),
        (["2026-01-01", "2026-02-30"], {}, "row 2.*not a date"),
        (["2026-01-01", None], {}, "row 2.*not a date"),
        (["2026-01-01", "2026-03-31"], {}, "no row to test"),
        (["2026-04-01", "2026-05-01"], {}, "no row to train"),
        (None, {"cutoff": "2026-01-02"}, "no row of the class"),
        (None, {"cutoff": None}, "together"),
        (None, {"holdout": 0.2}, "not both"),
        (None, {"features": ["age", "started_on"]}, "cannot also"),
    ],
)
def test_invalid_split_is_rejected(analyst_ledger, policies, dates, options, message):
    table = policies.assign(started_on=dates * 60) if dates else policies
    with pytest.raises(InputError, match=message):
        analyst_ledger.train(table, **OPTIONS | options)

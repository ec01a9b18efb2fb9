"""Tags, and the metrics in the list of runs."""

import pytest
from sklearn.linear_model import LogisticRegression

from ledger import InputError
from tests.support.in_process_cli import invoke_cli_json

OPTIONS = {"positive": "claim", "features": ["age", "region"], "algorithm": "logistic-regression", "seed": 1}


def test_every_kind_of_run_takes_tags_and_is_filtered_by_all_of_them(analyst_ledger, policies):
    analyst_ledger.train(policies, "outcome", **OPTIONS, tags={"team": "claims", "year": 2027})
    analyst_ledger.fit(LogisticRegression(), policies[["age"]], policies["band"], tags={"team": "claims"})
    with analyst_ledger.track("custom", tags={"team": "pricing", "year": "2027"}) as live:
        live.stop("converged", metrics={"loss": 0.25, "optimizer": "adam"})
    analyst_ledger.declare("vendor", supplier="supplier", threshold=1, tags={"team": "claims"})

    assert analyst_ledger.runs(tags={"team": "claims"})["run"].tolist() == [1, 2, 4]
    assert analyst_ledger.runs(tags={"year": 2027})["tags.team"].tolist() == ["claims", "pricing"]
    [listed_run] = invoke_cli_json("runs", "--tag", "team=pricing", "--tag", "year=2027")["runs"]
    assert (listed_run["run"], listed_run["metrics"], listed_run["metrics_source"]) == (3, {"loss": 0.25}, "declared")
    assert "team=claims" in analyst_ledger.record(1, lang="tr").to_text()


def test_secret_in_tag_is_not_stored(analyst_ledger, working_directory):
    tags = {"api_key": "first-value", "source": "postgresql://user:second-value@database/claims"}
    run = analyst_ledger.declare("vendor", supplier="supplier", threshold=1, tags=tags)
    assert run.tags == {"api_key": "[redacted]", "source": "postgresql://user:[redacted]@database/claims"}
    assert b"-value" not in (working_directory / "ledger.db").read_bytes()


@pytest.mark.parametrize("tags", [["team=claims"], {"": "a"}, {"a=b": "c"}, {"a": None}, {"a": "x" * 8001}, {1: "a"}])
def test_invalid_tags_are_rejected_before_anything_is_written(analyst_ledger, policies, working_directory, tags):
    with pytest.raises(InputError) as raised:
        analyst_ledger.train(policies, "outcome", **OPTIONS, tags=tags)
    assert raised.value.parameter == "tags"
    assert not (working_directory / "ledger.db").exists()


@pytest.mark.parametrize("source", ["training", "test"])
def test_listed_metrics_are_at_the_threshold_in_force(analyst_ledger, policies, new_policies, source):
    run, table = analyst_ledger.train(policies, "outcome", **OPTIONS), policies
    if source == "test":
        analyst_ledger.evaluate(run, table := new_policies)
    analyst_ledger.shift(run, threshold="0.9", reason="capacity")
    decisions = analyst_ledger.score(run, table, id="policy_id", trial=True)["decision"]
    [listed_run] = analyst_ledger.list_runs().runs
    assert listed_run.metrics_source == source
    assert listed_run.metrics["recall"] == pytest.approx(decisions[table["outcome"] == "claim"].mean())

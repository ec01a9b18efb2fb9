"""`thresholds`: the search for the lowest-cost threshold."""


def test_best_threshold_cost_matches_later_evaluation(analyst_ledger, claims_run, inference_csv):
    entry_count = len(analyst_ledger.log())
    search = analyst_ledger.choose_threshold(claims_run, inference_csv, cost_fp=1, cost_fn=5)
    assert len(analyst_ledger.log()) == entry_count
    assert f"shift 1 --threshold {search['best']['threshold']}" in search.command
    analyst_ledger.shift(claims_run, threshold=search.best.threshold, reason="costs")
    confusion = analyst_ledger.evaluate(claims_run, inference_csv).confusion
    assert (
        confusion.fp + 5 * confusion.fn
        == search.best.cost
        == analyst_ledger.thresholds(claims_run, inference_csv, cost_fp=1, cost_fn=5)["cost"].min()
    )

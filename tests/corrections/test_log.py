from ledger.documents.messages import load_catalog
from ledger.schema.entry_specs import ENTRY_SPECS
from ledger.schema.void_rules import VOIDABLE_TYPES
from tests.support.data import build_separable_claims

FUTURE_DATE = "2099-07-01"


def test_every_entry_kind_has_describer():
    assert {f"entry.{body_type.__struct_config__.tag}" for body_type in ENTRY_SPECS} <= load_catalog("en").keys()


def test_every_voidable_kind_has_message():
    keys = {key for key in load_catalog("en") if key.startswith("void.target.")}
    assert keys == {f"void.target.{body_type.__struct_config__.tag}" for body_type in VOIDABLE_TYPES}


def test_summaries_state_each_entrys_values(scenario):
    analyst, reviewer = scenario.analyst, scenario.reviewer
    analyst.register("claims", owner="claims unit", purpose="select claims")
    analyst.evaluate(1, build_separable_claims(1, 40))
    analyst.diagnose(1)
    analyst.reproduce(1)
    scenario.shift(1, "0.25")
    scenario.approve_and_deploy(1)
    analyst.score(1, build_separable_claims(2, 30), trial=True)
    analyst.shift(1, threshold="0.75", reason="cost", propose=True)
    reviewer.policy(reason="committee decision", drift_psi="0.1")
    reviewer.report("2027Q1", issue=True)
    analyst.erase(1, reason="retention")
    summaries = {entry.kind: entry.summary for entry in analyst.list_entries().entries}
    expected_fragments = {
        "ledger_created": "Europe/Istanbul",
        "run_started": "“claims” on 200 rows",
        "run_stopped": analyst.record(1).stop.reason,
        "model_registered": "owned by “claims unit”",
        "evaluated": "40 test rows",
        "diagnosed": "are linearly separable",
        "replayed": "identical",
        "key_published": "key reviewer+",
        "threshold_shifted": "from 0 to 0.25, effective 2027-01-10",
        "reviewed": "Approved",
        "deployed": "under the approval",
        "scored": "30 cases as a trial at the threshold 0.25",
        "shift_proposed": "from 0.25 to 0.75",
        "policy_set": "except drift_psi=0.1",
        "report_issued": "2027Q1",
        "erased": "“retention”",
    }
    assert summaries.keys() == expected_fragments.keys()
    assert {kind: summaries[kind] for kind, text in expected_fragments.items() if text not in summaries[kind]} == {}


def test_summary_is_one_bounded_line(scenario):
    scenario.analyst.shift(1, threshold=1, reason="first\nsecond\u2028\x1b[2J" + "x" * 1000)
    log = scenario.analyst.list_entries(last=1)
    [summary] = log.to_frame().summary
    assert (len(summary.splitlines()), len(summary) < 300) == (1, True)
    assert "\x1b" not in log.to_text()


def test_log_of_run_includes_ledger_entries_about_it_only(analyst, reviewer):
    analyst.declare("other", supplier="vendor", threshold="0.5")
    expected_numbers = {}
    for run, model in ((1, "claims"), (2, "other")):
        deployment = analyst.deploy(run, without_approval=True, reason="pilot")
        finding = reviewer.open_finding("Explain", severity="low", owner="analyst", due=FUTURE_DATE, run=run)
        closure = reviewer.close_finding(finding.finding, reason="explained")
        waiver = reviewer.waive("no_test_data", run=run, reason="no labels yet", expires=FUTURE_DATE)
        retirement = analyst.retire(model, reason="withdrawn", effective=FUTURE_DATE)
        void = analyst.void(retirement.entry, reason="mistyped year")
        results = (deployment, finding, closure, waiver, retirement, void, analyst.attach(model, __file__))
        expected_numbers[run] = [result.entry for result in results]
    for run, numbers in expected_numbers.items():
        entries = analyst.list_entries(run=run).entries
        assert [entry.number for entry in entries if entry.run != run] == numbers
        assert [(entry.number, entry.voided_by) for entry in entries if entry.voided_by] == [tuple(numbers[4:6])]

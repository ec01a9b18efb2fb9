"""`model show` and `model list` read only deployed runs, and give what the state of the whole log gives."""

from datetime import date
from unittest.mock import patch

import pytest

from ledger import InputError, Ledger
from ledger.documents.model_inventory import build_model_list, build_model_status
from ledger.store import reader
from tests.support.scenario import open_scenario
from tests.support.unrelated_history import GROWERS, record_template_history


def test_status_equals_that_of_the_full_state_on_each_date(tmp_path):
    with open_scenario(tmp_path, "2027-01-04") as scenario:
        analyst = scenario.analyst
        for model in ("claims", "claims", "claims", "undeployed"):
            scenario.train_run(model)
        scenario.reviewer.review(1, approve=True, comment="acceptable")
        analyst.deploy(1)
        scenario.move_to("2027-02-01")
        analyst.deploy(2, without_approval=True, reason="pilot", effective="2027-03-05")
        deployment_number = analyst._session.read_view().state.get_model("claims").changes[-1].number
        scenario.move_to("2027-03-01")
        scenario.reviewer.void(deployment_number, reason="recorded by mistake")
        analyst.shift(1, threshold="0.2", reason="capacity", effective="2027-01-20", without_approval=True)
        scenario.move_to("2027-04-01")
        full_view = analyst._session.read_full_view()
        for name in ("Claims", "undeployed"):
            for as_of in (None, date(2027, 1, 10), date(2027, 2, 10), date(2027, 3, 10)):
                assert (
                    analyst.model(name, as_of=as_of).to_dict() == build_model_status(full_view, name, as_of).to_dict()
                )
        assert analyst.list_models().to_dict() == build_model_list(full_view).to_dict()
        assert analyst.model("claims").run == 1
        with pytest.raises(InputError, match="There is no model"):
            analyst.model("unknown")


def test_undeployed_runs_are_not_decoded(tmp_path):
    with Ledger(tmp_path / "ledger.db") as ledger:
        record_template_history(ledger)
        GROWERS["runs"](ledger, 200)
        ledger.model("claims")  # Indexes the new entries.
        with patch.object(reader, "decode_entry", wraps=reader.decode_entry) as decode_entry:
            assert ledger.model("claims").run == 1
            assert [summary.run for summary in ledger.list_models().models] == [1, 2]
        assert decode_entry.call_count < 200

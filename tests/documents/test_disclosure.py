"""What a notice and a report must not disclose, in any format, and who may read a saved file."""

import io
import json
import stat
import zipfile

import pandas as pd
import pytest
from pypdf import PdfReader
from sklearn.linear_model import LogisticRegression

from ledger import InputError, Ledger
from ledger.documents.messages import LANGUAGES
from tests.documents.page_text import format_message, render_text
from tests.support.data import INITIAL_PARAMETERS, build_gate

CASES = build_gate("and").drop(columns="fraud").assign(id=["1001", "1002", "@ann", "'@bob"])


def read_every_format(document, directory, suffixes=(".json", ".txt", ".md", ".html", ".pdf")):
    """Return the text of `document` in each format, joined and without whitespace, so that wrapping hides nothing."""
    texts = []
    for suffix in suffixes:
        content = document.save(directory / f"document{suffix}").read_bytes()
        if suffix == ".pdf":
            texts += [page.extract_text() for page in PdfReader(io.BytesIO(content)).pages]
        elif suffix == ".xlsx":
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                texts += [archive.read(name).decode() for name in archive.namelist()]
        else:
            texts.append(content.decode())
    return "".join("".join(texts).split())


def train_and_score(ledger, model, cases=CASES, gate_name="and"):
    run = ledger.train(build_gate(gate_name), "fraud", model=model, **INITIAL_PARAMETERS)
    ledger.score(run, cases, id="id")
    return run


def test_identifier_of_several_models_requires_model(analyst_ledger):
    train_and_score(analyst_ledger, "claims")
    train_and_score(analyst_ledger, "loans", CASES.assign(id=["2001", "2002", "2003", "1001"]))
    train_and_score(analyst_ledger, "CLAIMS")
    with pytest.raises(InputError, match='"claims", "loans"') as error:
        analyst_ledger.explain("1001")
    assert error.value.parameter == "model"
    assert [decision.run for decision in analyst_ledger.explain("1001", model="Claims").decisions] == [1, 3]
    assert [decision.run for decision in analyst_ledger.explain("1001", model="loans").decisions] == [2]
    assert [decision.run for decision in analyst_ledger.explain("2001").decisions] == [2]
    with pytest.raises(InputError, match='No scored case of "claims"'):
        analyst_ledger.explain("2001", model="claims")
    for model in ("mortgages", 5, ""):
        with pytest.raises(InputError) as error:
            analyst_ledger.explain("1001", model=model)
        assert error.value.parameter == "model"


def test_identifiers_of_score_file_are_found(analyst_ledger, tmp_path):
    run = analyst_ledger.train(build_gate("and"), "fraud", **INITIAL_PARAMETERS)
    analyst_ledger.score_to_file(run, CASES, tmp_path / "scores.csv", id="id")
    written = pd.read_csv(tmp_path / "scores.csv", dtype=str)["id"].tolist()
    assert written[2] == "'@ann"
    assert [analyst_ledger.explain(identifier).id for identifier in written] == CASES["id"].tolist()


def test_escaped_identifier_of_two_cases_is_rejected(analyst_ledger):
    train_and_score(analyst_ledger, "claims", CASES.assign(id=["a", "b", "@ann", "'@ann"]))
    with pytest.raises(InputError, match="is also how"):
        analyst_ledger.explain("'@ann")
    assert [analyst_ledger.explain(identifier).decisions[0].row for identifier in ("@ann", "''@ann")] == [3, 4]


@pytest.mark.parametrize("lang", LANGUAGES)
def test_notice_has_no_staff_name_or_internal_reason(tmp_path, lang):
    def open_as(actor):
        return Ledger(tmp_path / "ledger.db", actor=actor)

    open_as("SECRETtrainer").train(build_gate("xor"), "fraud", model="claims", stop_at_epoch=3, reason="SECRETstop")
    open_as("SECRETregistrar").register("claims", owner="SECRETowner", purpose="Triage")
    open_as("SECRETshifter").shift(1, threshold="0.05", reason="SECRETshift")
    open_as("SECRETscorer").score(1, CASES, id="id")
    text = read_every_format(open_as("SECRETreader").explain("1001", lang=lang), tmp_path)
    assert "Triage" in text
    assert "SECRET" not in text


@pytest.mark.parametrize("lang", LANGUAGES)
def test_notice_states_erased_batches_of_its_model(analyst_ledger, lang):
    train_and_score(analyst_ledger, "claims")
    erased_run = train_and_score(analyst_ledger, "claims", CASES[:2], "or")
    train_and_score(analyst_ledger, "loans", CASES.assign(id=list("abcd")))
    analyst_ledger.erase(erased_run, reason="request")
    notice = analyst_ledger.explain("1001")
    assert notice.erased_batch_count == 1
    assert format_message(lang, "notice.erased", count=1) in render_text(notice, lang)
    assert analyst_ledger.explain("a").erased_batch_count == 0


@pytest.mark.parametrize(("lang", "issue"), [("en", True), ("tr", False)])
def test_report_has_no_erasure_reason(analyst_ledger, tmp_path, lang, issue):
    analyst_ledger.erase(train_and_score(analyst_ledger, "claims"), reason="SECRETsubject asked")
    report = analyst_ledger.report("2027Q1", lang=lang, issue=issue)
    assert "data_erased" in [flag.code for flag in report.flags]
    assert "SECRET" not in read_every_format(report, tmp_path, (".json", ".txt", ".md", ".html", ".pdf", ".xlsx"))
    assert json.loads(report.to_json()) == report.to_dict()


def test_saved_row_values_are_private(analyst_ledger, tmp_path):
    run = train_and_score(analyst_ledger, "claims")
    with pytest.raises(ValueError, match="Jane"):
        analyst_ledger.fit(LogisticRegression(), pd.DataFrame({"name": ["Jane", "Joe"]}), [0, 1])
    results = {
        "notice.html": analyst_ledger.explain("1001"),
        "worksheet.csv": analyst_ledger.worksheet(run),
        "failure.json": analyst_ledger.record(2),
    }
    for name, result in results.items():
        (tmp_path / name).touch(0o644)
        assert stat.S_IMODE(result.save(tmp_path / name).stat().st_mode) == 0o600, name


def test_wrongly_typed_argument_of_result_is_input_error(analyst_ledger):
    run = analyst_ledger.train(build_gate("and"), "fraud")
    for path in (None, 5, b"record.json", ["record.json"], "", "a\0.json", "~no-such-user/record.json"):
        with pytest.raises(InputError):
            run.save(path)
    for width in (None, "80", 80.5, -1):
        with pytest.raises(InputError, match="width"):
            run.to_text(width)

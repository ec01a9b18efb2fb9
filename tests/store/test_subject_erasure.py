"""`subject show` and `subject erase`. The tests that take `address` run on SQLite and on PostgreSQL."""

import hashlib
import json
import zipfile
from compression import zstd
from io import BytesIO

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sqlalchemy.exc import DBAPIError

from ledger import InputError, RuleError, StorageError, UnavailableError, reproduce_bundle, verify_bundle
from ledger.backends.array_codec import unpack_arrays
from ledger.backends.stored_run import StoredRun
from ledger.schema.subject_entries import BlobChange, SubjectErased
from tests.audit.independent_verifier import verify_ledger
from tests.support.data import build_claims
from tests.support.helpers import run_cli, run_cli_json

SUBJECT, REGION, AMOUNT = "P-77031", "zanzibar", 918273.25
SUBJECT_INDEX = 6
OPTIONS = {"label": "fraud", "id": "claim_id", "model": "claims", "seed": 1}
PERCEPTRON = OPTIONS | {"max_epochs": 3}


def build_table(rows=80, first=1):
    """Return claims in which the subject's row has a region and an amount that no other row has."""
    claims = build_claims(rows, first)
    claims.loc[SUBJECT_INDEX, ["claim_id", "region", "amount"]] = SUBJECT, REGION, AMOUNT
    return claims


def erase_subject(ledger, identifier=SUBJECT, **options):
    return ledger.erase_subject(identifier, **{"model": "claims", "reason": "request 17"} | options)


def read_stored_bytes(ledger):
    """Return every entry, every decompressed blob and archive member, and an SQLite ledger's file."""
    with ledger._session.store.database.connect() as connection:
        contents = [zstd.decompress(data) for (data,) in connection.exec_driver_sql("SELECT data FROM blobs")]
        entries = [text.encode() for (text,) in connection.exec_driver_sql("SELECT entry FROM entries")]
    for content in [content for content in contents if content.startswith(b"PK")]:
        with zipfile.ZipFile(BytesIO(content)) as archive:
            contents += map(archive.read, archive.namelist())
    files = [path.read_bytes()] if (path := ledger._session.path) else []
    return b"\0".join([*contents, *entries, *files])


def list_leaks(ledger):
    stored = read_stored_bytes(ledger)
    patterns = [text.encode(codec) for text in (SUBJECT, REGION) for codec in ("utf-8", "utf-16-le", "utf-32-le")]
    patterns += [str(AMOUNT).encode(), np.float64(AMOUNT).tobytes(), np.int32(AMOUNT * 100).tobytes()]
    patterns.append(hashlib.sha256(SUBJECT.encode()).hexdigest().encode())
    return [pattern for pattern in patterns if pattern in stored]


def read_row_chunks(ledger):
    """Return the compressed chunks that mention the subject."""
    with ledger._session.store.database.connect() as connection:
        chunks = [bytes(data) for (data,) in connection.exec_driver_sql("SELECT data FROM blobs")]
    return [chunk for chunk in chunks if SUBJECT.encode() in zstd.decompress(chunk)]


def read_storage_files(ledger):
    """Return the SQLite file, or the files of the PostgreSQL table `blobs` and of its TOAST table."""
    if path := ledger._session.path:
        return path.read_bytes()
    with ledger._session.store.database.connect() as connection:
        connection.exec_driver_sql("CHECKPOINT")
        query = (
            "SELECT pg_read_binary_file(pg_relation_filepath(unnest(ARRAY[oid, reltoastrelid]))) "
            "FROM pg_class WHERE relname = 'blobs'"
        )
        return b"".join(connection.exec_driver_sql(query).scalars())


def get_decisions(ledger, identifier):
    return ledger.explain(identifier)["decisions"]


@pytest.mark.parametrize("algorithm", ["perceptron", "logistic-regression"])
def test_erasure_removes_only_the_subject_from_every_table(address, connect, algorithm):
    ledger, table, batch = connect(address), build_table(), build_table(20, first=9000)
    ledger.train(table, **(PERCEPTRON if algorithm == "perceptron" else OPTIONS), algorithm=algorithm)
    ledger.evaluate(1, build_table(40, first=5000), group="region")
    ledger.shift(1, threshold="0.4", reason="capacity")
    ledger.score(1, batch)
    decisions, chunks = get_decisions(ledger, "C-09010"), read_row_chunks(ledger)
    summary = ledger.show_subject(SUBJECT)
    assert [(row.use, row.row) for row in summary.rows] == [("training", 7), ("test", 7), ("scored", 7)]
    assert {"column": "region", "value": REGION} in summary["rows"][0]["cells"]
    assert len(summary.decisions) == 1
    assert list_leaks(ledger)
    assert all(chunk[20:60] in read_storage_files(ledger) for chunk in chunks[:1])

    result = erase_subject(ledger)

    assert (result.row_count, result.complete, result["replays"]) == (3, True, [{"run": 1, "verdict": "identical"}])
    assert list_leaks(ledger) == []
    storage = read_storage_files(ledger)
    assert [chunk for chunk in chunks if chunk[-40:] in storage and chunk[len(chunk) // 2 :][:40] in storage] == []
    assert ledger.verify()["problems"] == []
    assert [entry.kind for entry in ledger.list_entries().entries][-2:] == ["replayed", "subject_erased"]
    assert ledger.show_subject(SUBJECT).rows == []
    assert get_decisions(ledger, "C-09010") == decisions
    assert ledger.reproduce(1)["verdict"] == "cannot_replay"
    assert ledger.reproduce(1, table)["verdict"] == "identical"


@pytest.mark.parametrize(
    ("algorithm", "label"),
    [
        ("decision-tree", "fraud"),
        ("linear-regression", "witnesses"),
        ("k-means", None),
        ("dbscan", None),
        ("pca", None),
    ],
)
def test_erasure_covers_each_family(analyst_ledger, algorithm, label):
    table = build_table()
    analyst_ledger.train(table, **OPTIONS | {"label": label}, algorithm=algorithm)
    assert erase_subject(analyst_ledger, with_model=True).complete
    assert list_leaks(analyst_ledger) == []
    assert analyst_ledger.record(1).to_markdown()
    assert analyst_ledger.reproduce(1)["verdict"] == "cannot_replay"
    assert analyst_ledger.reproduce(1, table)["verdict"] == "identical"


def test_fit_inputs_lose_the_row_and_its_category(address, connect):
    ledger, table = connect(address), build_table().set_index("claim_id").astype({"region": "category"})
    X, y = table[["region", "amount", "witnesses"]], table["fraud"]
    scaler = make_column_transformer((StandardScaler(), ["amount", "witnesses"]))
    ledger.fit(make_pipeline(scaler, LogisticRegression()), X, y, model="claims")
    other_row = ledger.show_subject("C-00050")["rows"]

    assert erase_subject(ledger).row_count == 1

    assert list_leaks(ledger) == []
    assert ledger.show_subject("C-00050")["rows"] == other_row
    assert ledger.verify()["problems"] == []
    assert ledger.reproduce(1)["verdict"] == "cannot_replay"
    assert ledger.reproduce(1, (X, y))["verdict"] == "identical"
    assert ledger.shift(1, threshold="0.4", reason="capacity")["impacts"][0]["rows"] == 79


def test_supplied_scores_lose_the_row(address, connect):
    ledger = connect(address)
    ledger.declare(model="claims", supplier="vendor", threshold=1000)
    ledger.evaluate(1, build_table(), label="fraud", id="claim_id", scores="amount", group="region")
    ledger.score(1, build_table(10), id="claim_id", scores="amount")
    decisions = get_decisions(ledger, "C-00009")

    result = erase_subject(ledger)

    assert (result.row_count, result.replays, list_leaks(ledger)) == (2, [], [])
    assert get_decisions(ledger, "C-00009") == decisions
    assert ledger.verify()["problems"] == []


def test_svm_is_named_and_erased_only_with_confirmation(address, connect):
    ledger, table = connect(address), build_table()
    ledger.train(table, **OPTIONS, algorithm="svm")
    ledger.score(1, build_claims(5, first=9000))
    entry_count, [decision] = len(ledger.list_entries().entries), get_decisions(ledger, "C-09001")
    assert ledger.show_subject(SUBJECT).model_runs == [1]
    with pytest.raises(RuleError, match=r"run 1 \(svm\).*with_model"):
        erase_subject(ledger)
    assert len(ledger.list_entries().entries) == entry_count

    assert erase_subject(ledger, with_model=True).model_runs == [1]

    assert list_leaks(ledger) == []
    assert "model" in [blob["role"] for blob in ledger.record(1)["erasures"][0]["erased"]]
    assert get_decisions(ledger, "C-09001")[0]["score"] == decision["score"]
    with pytest.raises(UnavailableError):
        ledger.score(1, build_claims(5))
    assert ledger.reproduce(1, table)["verdict"] == "identical"
    assert ledger.verify()["problems"] == []


def test_svm_is_kept_for_a_row_that_is_not_a_support_vector(analyst_ledger):
    table = build_claims(80)
    analyst_ledger.train(table, **OPTIONS, algorithm="svm")
    is_support_vector = [
        bool(analyst_ledger.show_subject(identifier).model_runs) for identifier in table["claim_id"][:12]
    ]
    assert any(is_support_vector)
    assert erase_subject(analyst_ledger, table["claim_id"][is_support_vector.index(False)]).model_runs == []
    assert len(analyst_ledger.score(1, table)) == 80


def test_encoder_that_learned_a_unique_category_holds_the_subject(analyst_ledger):
    table = build_table()
    encoder = make_column_transformer((OneHotEncoder(), ["region"]))
    analyst_ledger.fit(
        make_pipeline(encoder, LogisticRegression()), table.drop(columns="fraud"), table["fraud"], model="claims"
    )
    with pytest.raises(RuleError, match="with_model"):
        erase_subject(analyst_ledger)
    erase_subject(analyst_ledger, with_model=True)
    assert list_leaks(analyst_ledger) == []
    assert analyst_ledger.record(1).to_markdown()


@pytest.mark.parametrize("label", ["fraud", "damage"])
def test_reference_outputs_of_the_subject_are_overwritten(analyst_ledger, label):
    table = build_table()
    analyst_ledger.train(table, **OPTIONS | {"label": label}, algorithm="logistic-regression")

    def load_values():
        reference = StoredRun(analyst_ledger._session.read_view(1), 1).load_blob("reference")
        return unpack_arrays(reference)[0]["values"].reshape(80, -1)

    expected = load_values()
    for index in (SUBJECT_INDEX, 40):
        erase_subject(analyst_ledger, table["claim_id"][index])
        expected[index] = 0
    assert np.array_equal(load_values(), expected)
    assert analyst_ledger.reproduce(1, table)["verdict"] == "identical"


def test_failure_message_is_erased(analyst_ledger):
    def reject_row(X):
        raise ValueError(f"cannot use {X['amount'].max()}")

    table = build_table().set_index("claim_id")
    with pytest.raises(ValueError, match="cannot use"):
        analyst_ledger.fit(
            make_pipeline(FunctionTransformer(reject_row), LogisticRegression()),
            table[["amount"]],
            table["fraud"],
            model="claims",
        )
    assert str(AMOUNT).encode() in list_leaks(analyst_ledger)
    erase_subject(analyst_ledger)
    assert list_leaks(analyst_ledger) == []


def test_holdout_split_survives_repeated_erasures(analyst_ledger):
    table = build_table(40)
    analyst_ledger.train(table, **PERCEPTRON, holdout=0.25)

    def list_rows():
        rows = (row for identifier in table["claim_id"] for row in analyst_ledger.show_subject(identifier).rows)
        return [(row.row, row.use) for row in rows]

    rows = list_rows()
    erased_numbers = [next(number for number, use in rows if use == expected) for expected in ("holdout", "training")]
    for number in erased_numbers:
        erase_subject(analyst_ledger, table["claim_id"][number - 1])
    assert list_rows() == [row for row in rows if row[0] not in erased_numbers]
    shift = analyst_ledger.shift(1, threshold=1, reason="capacity")
    assert [(impact.rows, impact.partial) for impact in shift.impacts] == [(29, True), (9, True)]
    assert "are not counted" in shift.to_text()
    assert analyst_ledger.evaluate(1, build_claims(40, first=500))["overlap"] is not None
    with pytest.raises(UnavailableError, match="incomplete"):
        analyst_ledger.diagnose(1)


def test_shared_table_loses_the_row_but_other_models_keep_their_own(address, connect):
    ledger, table = connect(address), build_table()
    for model, data in (("claims", table), ("claims", table), ("pricing", table), ("other", build_table(30, 700))):
        ledger.train(data, **PERCEPTRON | {"model": model})
    result = erase_subject(ledger)
    assert (result.runs, result.shared_with, result.other_models) == ([1, 2, 3], [3], ["other"])
    assert [row.run for row in ledger.show_subject(SUBJECT).rows] == [4]
    assert ledger.verify()["problems"] == []


def test_retraining_and_whole_run_erasure_after_subject_erasure(address, connect):
    ledger, table = connect(address), build_table()
    ledger.train(table, **PERCEPTRON)
    erase_subject(ledger)
    ledger.train(table, **PERCEPTRON)
    assert [ledger.reproduce(run)["verdict"] for run in (1, 2)] == ["cannot_replay", "identical"]
    assert ledger.verify()["problems"] == []
    assert erase_subject(ledger).runs == [2]
    assert list_leaks(ledger) == []
    ledger.erase(1, reason="retention ended", with_model=True)
    assert b"C-00050" not in read_stored_bytes(ledger)
    assert ledger.verify()["problems"] == []


def test_trigger_guards_replacement_blobs(address, connect):
    ledger = connect(address)
    ledger.train(build_table(), **PERCEPTRON)
    erase_subject(ledger)
    digest = next(blob["sha256"] for blob in ledger.record(1)["stored"] if blob["replaced"])
    with ledger._session.store.database.engine.connect() as connection, pytest.raises(DBAPIError, match="append-only"):
        connection.exec_driver_sql(f"DELETE FROM blobs WHERE sha256 = '{digest}'")


def test_bundle_backup_and_independent_verifier_accept_the_erasure(analyst_ledger, connect):
    table = build_table()
    analyst_ledger.train(table, **PERCEPTRON, holdout=0.25)
    analyst_ledger.train(build_table(50), **PERCEPTRON)
    analyst_ledger.score(1, table.iloc[[SUBJECT_INDEX]])
    erase_subject(analyst_ledger)
    for without_data in (False, True):
        analyst_ledger.export(1, path := f"run-{without_data}.zip", without_data=without_data)
        assert verify_bundle(path)["problems"] == []
        assert reproduce_bundle(path)["verdict"] == "cannot_replay"
        assert reproduce_bundle(path, table)["verdict"] == "identical"
    analyst_ledger.backup("backup.db")
    assert list_leaks(connect("backup.db")) == []
    verify_ledger("backup.db", connect("backup.db").checkpoint()["note"])
    with pytest.raises(InputError, match="No scored case"):
        analyst_ledger.explain(SUBJECT)


def test_table_without_identifiers_is_matched_by_source_row_or_listed(analyst_ledger):
    build_table().to_csv("claims.csv", index=False)
    analyst_ledger.train("claims.csv", **PERCEPTRON)
    analyst_ledger.train("claims.csv", **PERCEPTRON | {"id": None, "features": ["amount", "region"]})
    assert erase_subject(analyst_ledger).runs == [1, 2]
    assert list_leaks(analyst_ledger) == []
    analyst_ledger.fit(LogisticRegression(), np.eye(4), [0, 1, 0, 1], model="claims")
    result = erase_subject(analyst_ledger, "C-00002")
    assert (result.complete, [(item.run, item.cause) for item in result.unsearched]) == (False, [(3, "no_identifiers")])


@pytest.mark.parametrize(
    "reason", [f"asked by {SUBJECT.lower()}", f"x{SUBJECT}x", hashlib.sha256(SUBJECT.encode()).hexdigest(), REGION]
)
def test_reason_must_not_disclose_the_subject(analyst_ledger, reason):
    analyst_ledger.train(build_table(), **PERCEPTRON)
    with pytest.raises(InputError) as raised:
        erase_subject(analyst_ledger, reason=reason)
    assert raised.value.parameter == "reason"


def test_category_is_kept_and_listed_if_the_training_rows_are_gone(analyst_ledger):
    analyst_ledger.train(build_claims(80), **PERCEPTRON)
    analyst_ledger.erase(1, reason="retention ended")
    analyst_ledger.score(1, build_claims(1, first=9000), trial=True)
    features, summary = analyst_ledger.record(1)["features"], analyst_ledger.show_subject("C-09000")
    assert ([row.use for row in summary.rows], summary.decisions) == (["trial"], [])
    result = erase_subject(analyst_ledger, "C-09000")
    assert (result.complete, [item.cause for item in result.unsearched]) == (False, ["rows_erased"])
    assert analyst_ledger.record(1)["features"] == features


def test_typed_text_remains_and_is_listed(analyst_ledger):
    analyst_ledger.train(build_table(), **PERCEPTRON, note=f"Retrained after {SUBJECT}, not {SUBJECT}9.")
    analyst_ledger.shift(1, threshold=1, reason=f"{SUBJECT}9 complained")
    erase_subject(analyst_ledger)
    assert [(mention.kind, mention.field) for mention in analyst_ledger.show_subject(SUBJECT).mentions] == [
        ("run_started", "note")
    ]


def test_record_states_the_erasure_and_report_omits_its_reason(analyst_ledger):
    analyst_ledger.train(build_table(), **PERCEPTRON)
    analyst_ledger.deploy(1, without_approval=True, reason="pilot")
    erase_subject(analyst_ledger)
    [erasure] = analyst_ledger.record(1)["erasures"]
    assert (erasure["row_count"], erasure["training_row_count"]) == (1, 1)
    quarter = str(pd.Timestamp(analyst_ledger.record(1)["today"]).to_period("Q"))
    for lang in ("en", "tr"):
        assert "request 17" in analyst_ledger.record(1, lang=lang).to_markdown()
        report = analyst_ledger.report(quarter, lang=lang)
        assert "data_erased" in report.to_json()
        assert "request 17" not in report.to_html()


def test_concurrent_batch_cancels_the_erasure(analyst_ledger):
    analyst_ledger.train(table := build_table(), **PERCEPTRON)
    with pytest.raises(RuleError, match="try again"):
        erase_subject(analyst_ledger, confirm=lambda _: analyst_ledger.score(1, table))
    assert analyst_ledger.show_subject(SUBJECT).row_count == 2


def test_repeating_the_command_completes_a_failed_purge(analyst_ledger, monkeypatch):
    analyst_ledger.train(build_table(), **PERCEPTRON)
    timeouts = []

    def fail_once(_, timeout):
        timeouts.append(timeout)
        if len(timeouts) == 1:
            raise StorageError("A reader is open.")

    monkeypatch.setattr("ledger.store.sqlite.SQLiteDatabase.rewrite_storage", fail_once)
    with pytest.raises(StorageError, match="copies of the erased data remain"):
        erase_subject(analyst_ledger)
    with pytest.raises(InputError, match="purged again"):
        erase_subject(analyst_ledger)
    assert len(timeouts) == 2


def test_verify_rejects_an_erasure_of_metrics(analyst_ledger):
    analyst_ledger.train(build_table(), **PERCEPTRON)
    history = next(blob for blob in analyst_ledger.record(1)["stored"] if blob["role"] == "history")
    change = BlobChange(run=1, entry=history["entry"], role="history", sha256=history["sha256"])
    with analyst_ledger._session.open_writer() as writer:
        writer.append(SubjectErased(model="claims", reason="request 17", changes=(change,)))
    assert "rule_broken" in [problem["code"] for problem in analyst_ledger.verify()["problems"]]


def test_cli_needs_confirmation_and_fails_if_data_remains(analyst_ledger):
    table = build_table()
    table.loc[20, "damage"] = f"caused by {SUBJECT}"
    analyst_ledger.train(table, **PERCEPTRON)
    arguments = ("subject", "erase", SUBJECT, "--model", "claims", "--reason", "request 17")
    assert "--yes" in run_cli(*arguments, expect=2).stderr
    result = run_cli_json(*arguments, "--yes", expect=1)
    assert (result["row_count"], result["complete"], result["remaining"][0]["cause"]) == (1, False, "other_row")
    assert SUBJECT not in json.dumps(result)

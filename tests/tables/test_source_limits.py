"""Sources and cells at the edge of what the reader accepts."""

import os
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from ledger import InputError
from ledger.tables import limits
from tests.support.data import build_claims


@pytest.mark.skipif(os.name != "posix", reason="needs a named pipe")
def test_pipe_is_read_up_to_size_limit(analyst_ledger, monkeypatch):
    def write_rows(repeat_count):
        with suppress(BrokenPipeError), Path("rows.csv").open("wb") as pipe:
            pipe.write(b"x,y\n")
            for _ in range(repeat_count):
                pipe.write(b"1,0\n2,1\n" * 100)

    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1000)
    os.mkfifo("rows.csv")
    threading.Thread(target=write_rows, args=(1,)).start()
    assert analyst_ledger.train("rows.csv", "y", max_epochs=1)["data"]["rows"] == 200
    threading.Thread(target=write_rows, args=(10**5,)).start()
    with pytest.raises(InputError, match="more than the limit of 1,000 bytes"):
        analyst_ledger.train("rows.csv", "y")


@pytest.mark.parametrize("neighbor", ["1.5", "1" * 30 + ".5"])
@pytest.mark.parametrize("power", ["99999", "-99999", "9" * 30])
def test_validity_of_huge_exponent_does_not_depend_on_other_cells(analyst_ledger, neighbor, power):
    def train_on(cell):
        Path("rows.csv").write_text(f"x,y\n{cell},0\n{neighbor},1\n2.5,0\n3.5,1\n")
        return analyst_ledger.train("rows.csv", "y", max_epochs=1)["data"]["table_sha256"]

    assert train_on(f"0e{power}") == train_on("0")
    with pytest.raises(InputError, match="digits"):
        train_on(f"1e{power}")


@pytest.mark.parametrize("source", ["~no-such-user/rows.csv", "a\0b", 7, None])
def test_invalid_source_names_data(analyst_ledger, source):
    with pytest.raises(InputError) as caught:
        analyst_ledger.train(source, "y")
    assert caught.value.parameter == "data"


@pytest.mark.parametrize("algorithm", ["perceptron", "svm"])
@pytest.mark.parametrize(
    "options",
    [{"shuffle": "no"}, {"standardize": "no"}, {"params": {1: 2}}, {"seed": [1]}, {"holdout": [0.2]}],
    ids=str,
)
def test_wrongly_typed_train_option_is_rejected(analyst_ledger, algorithm, options):
    with pytest.raises(InputError):
        analyst_ledger.train(build_claims(20), "fraud", algorithm=algorithm, **options)

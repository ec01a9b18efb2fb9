"""Validates the arguments of `decide`, and scores the cases of one commit so that a bad one fails alone."""

import copy
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from ledger.actions.decisions.case_lines import StoredCase, build_input_table
from ledger.actions.inference_data import compute_outputs, resolve_model
from ledger.backends.model import get_classes
from ledger.backends.stored_run import StoredRun
from ledger.core.logger import logger
from ledger.errors import InputError, Parameter
from ledger.schema.run_entries import DataErased
from ledger.schema.table_metadata import ReadOptions
from ledger.state.run_state import RunState
from ledger.tables.case_cells import Cell, parse_case, parse_exposure
from ledger.tables.parsing.labels import to_class_key
from ledger.tables.quoting import format_quoted
from ledger.tables.table import format_cell

MAX_CASE_BYTES = 512 << 10
MAX_IDENTIFIER_LENGTH = 1000

type CaseValues = Mapping[Any, object] | list[object]


class DecisionTarget(NamedTuple):
    """What the cases of one entry have in common. `run` is a run's number, or a model's name for its run in use."""

    run: int | str
    scores: str | None
    is_trial: bool
    reason: str | None


@dataclass(frozen=True, eq=False)
class CaseRequest:
    """One call of `decide`."""

    target: DecisionTarget
    identifier: str
    values: CaseValues
    options: ReadOptions


def validate_identifier(value: object) -> str:
    """Return the argument `id` as a table's identifier column would hold it."""
    is_valid_type = isinstance(value, str | Integral) and not isinstance(value, bool)
    if isinstance(value, Integral) and abs(int(value)) >= 10**MAX_IDENTIFIER_LENGTH:
        raise InputError(t"{Parameter('id')} must have at most {MAX_IDENTIFIER_LENGTH:,} digits.")
    if not is_valid_type or not 0 < len(text := str(value).strip()) <= MAX_IDENTIFIER_LENGTH:
        raise InputError(
            t"{Parameter('id')} must be an integer, or a text of 1 to {MAX_IDENTIFIER_LENGTH:,} characters, "
            t"got {value!r:.80}."
        )
    return unicodedata.normalize("NFC", text.encode(errors="replace").decode())


def validate_values(values: Any) -> CaseValues:
    """Return a copy of the argument `values`, which the caller may change once the call has returned."""
    if isinstance(values, Mapping) or (hasattr(values, "items") and getattr(values, "ndim", None) == 1):
        if case := dict(values.items()):
            return case
    elif isinstance(values, list | tuple) or (isinstance(values, np.ndarray) and values.ndim == 1):
        return list(values)
    raise InputError(
        t"{Parameter('values')} must be one case: a mapping or a Series with a value for each column, or a list in "
        t"the order of the columns. Got {'an empty' if isinstance(values, Mapping) else 'a'} {type(values).__name__}. "
        t"Use `score` for a table."
    )


def _get_model_key(run: RunState) -> tuple[object, ...]:
    """Return a value that changes if the model of `run` may have been erased or replaced."""
    erasure = run.get_latest(DataErased)
    subject_changes = sum(change.role != "cases" for entry in run.subject_erasures for change in entry.body.changes)
    return run.started, run.stopped, erasure and erasure.number, subject_changes


class CaseScorer:
    """The loaded model of `run`, or a stand-in that takes each score from the column `scores`."""

    def __init__(self, run: StoredRun, scores: str | None) -> None:
        self._started, self._key, self._checked_run = run.started, _get_model_key(run.state), run.state
        self._model, self._specs = resolve_model(run, scores)
        self._is_supplied = scores is not None
        self._exposure_column = run.started.data.exposure_column if run.started.data else None
        self._missing = run.started.data.reading.options.missing if run.started.data and scores is None else ()
        self._has_warned = False

    def matches_run(self, run: RunState) -> bool:
        """Return whether this is still the model of `run`."""
        if run is not self._checked_run and _get_model_key(run) == self._key:
            self._checked_run = run
        return run is self._checked_run

    def score_cases(self, requests: Sequence[CaseRequest]) -> dict[CaseRequest, StoredCase | Exception]:
        """Return the scored case or the error for each of `requests`."""
        results: dict[CaseRequest, StoredCase | Exception] = {}
        cases = {}
        for request in requests:
            try:
                results[request] = cases[request] = self._parse_request(request)
            except Exception as error:  # It may come from a method of the caller's value, and is raised to that caller.
                results[request] = error
        try:
            self._set_outputs(list(cases.values()))
        except Exception:  # Each case is scored alone to find those that the model rejects.
            for request, case in cases.items():
                try:
                    self._set_outputs([case])
                except Exception as error:
                    results[request] = error
        if self._is_supplied:
            for case in cases.values():
                case.cells = []
        return results

    def _parse_request(self, request: CaseRequest) -> StoredCase:
        values, options = request.values, copy.replace(request.options, missing=self._missing)
        if isinstance(values, list):
            if len(values) != len(self._specs):
                raise InputError(
                    t"{Parameter('values')} has {len(values):,} items, and the run has {len(self._specs):,} columns. "
                    t"Pass one value for each, or a mapping."
                )
            values = {spec.name: value for spec, value in zip(self._specs, values, strict=True)}
        case = StoredCase(1, request.identifier, "", None, parse_case(values, self._specs, options))
        if self._is_supplied:
            self._validate_supplied_output(case.cells[0])
        if self._exposure_column is not None:
            case.exposure = parse_exposure(values, self._exposure_column, options)
            if case.exposure is None and not self._has_warned:
                self._has_warned = True
                logger.warning('A case has no "%s", so its prediction is for one unit.', self._exposure_column)
        if (size := case.measure_size()) > MAX_CASE_BYTES // (1 + self._is_supplied):
            raise InputError(t"{Parameter('values')} takes {size:,} bytes, and the limit is {MAX_CASE_BYTES:,}.")
        return case

    def _validate_supplied_output(self, cell: Cell) -> None:
        if self._started.task == "multiclass":
            class_keys = set(map(to_class_key, get_classes(self._started)))
            is_valid, expected = cell and (not class_keys or to_class_key(cell) in class_keys), "a class of the run"
        else:
            is_valid, expected = cell and bool(np.isfinite(float(cell))), "a finite number"
        if not is_valid:
            raise InputError(
                t"{Parameter('values')} must have {expected} in {format_quoted(self._specs[0].name)}, "
                t"got {format_quoted(cell or '')}."
            )

    def _set_outputs(self, cases: list[StoredCase]) -> None:
        if cases:
            outputs = compute_outputs(self._started, self._model, build_input_table(self._specs, cases))
            for index, case in enumerate(cases):
                case.output = format_cell(outputs, index) or ""

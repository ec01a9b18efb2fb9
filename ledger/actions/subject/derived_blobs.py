"""Removes one person from the blobs that were computed from their rows."""

import copy
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, cast

import msgspec
import numpy as np

from ledger.actions.subject.search import IdentifierPattern
from ledger.backends.boosting.backend import BoosterBackend
from ledger.backends.registry import get_backend
from ledger.backends.stored_run import StoredRun
from ledger.core.normalization import normalize_text
from ledger.errors import UnavailableError
from ledger.schema.entry import AnyEntry, BlobRef
from ledger.schema.table_metadata import Encoding
from ledger.store.blobs import Blob
from ledger.tlog.canonical_json import encode_canonical
lazy from ledger.backends.boosting.model import BoosterModel
lazy from ledger.backends.boosting.subject_data import iter_booster_texts, retains_rows
lazy from ledger.backends.inputs.run_inputs import open_inputs
lazy from ledger.backends.model_loading import load_model
lazy from ledger.backends.sklearn.model_codec import load_predictor
lazy from ledger.backends.sklearn.subject_data import can_retain_rows, erase_reference_rows, iter_fitted_texts

# No part of these blobs can be removed, so they are deleted whole, and only on explicit confirmation.
MODEL_ROLES = ("model", "preprocessing", "final_weights", "start_weights", "recipe")


@dataclass(frozen=True)
class PlannedChange:
    """The blob `ref` with `role` in `entry` is replaced, or deleted if `replacement` is None.

    `ref` is None if the entry has no blob with that role yet. `row_count` rows are removed from a table.
    """

    entry: AnyEntry
    role: str
    ref: BlobRef | None
    replacement: Blob | None
    row_count: int = 0


@dataclass(frozen=True)
class TrainingShare:
    """The person's part in the training of one run.

    Attributes:
        indices: The indices of their rows among those that the run was fitted on, or None if they are unknown.
        unique_texts: Their normalized text cells that no other person's stored row has.
        pattern: Matches their identifier.
    """

    indices: Sequence[int] | None
    unique_texts: frozenset[str]
    pattern: IdentifierPattern

    @property
    def is_fitted(self) -> bool:
        """Whether the run was fitted on a row of theirs, or may have been."""
        return self.indices is None or len(self.indices) > 0


def iter_training_changes(run: StoredRun, share: TrainingShare) -> Iterator[PlannedChange]:
    """Yield the changes to the blobs, other than the rows, of the start entry and the stop entries of `run`."""
    retained = [item for item in run.state.iter_retained_blobs() if item[0].kind in ("run_started", "run_stopped")]
    erases_model = any(role == "model" and _has_subject(run, entry, ref, share) for entry, role, ref in retained)
    for entry, role, ref in retained:
        if ref.content == "figures":
            continue
        if role == "encoding":
            if content := _redact_encoding(run.load_encoding(), share.unique_texts):
                yield PlannedChange(entry, role, ref, Blob.from_content(content, "model"))
        elif role == "feature_names":
            if content := _redact_feature_names(run.load_json_blob(role, list[str]), share.unique_texts):
                yield PlannedChange(entry, role, ref, Blob.from_content(content, "rows"))
        elif role == "reference" and share.indices and not erases_model and (data := run.started.data):
            is_sampled = run.started.threshold is None and run.started.task != "regression"
            row_count = data.rows - data.holdout_rows
            content = erase_reference_rows(run.load_blob(role, entry), share.indices, row_count, is_sampled=is_sampled)
            yield PlannedChange(entry, role, ref, Blob.from_content(content, "rows"))
        elif _requires_deletion(run, entry, role, ref, share, erases_model=erases_model):
            yield PlannedChange(entry, role, ref, None)


def _requires_deletion(
    run: StoredRun, entry: AnyEntry, role: str, ref: BlobRef, share: TrainingShare, *, erases_model: bool
) -> bool:
    match role:
        case "model" | "preprocessing" | "probe":
            return erases_model
        case "reference":  # It includes the weights, which are as revealing as the model.
            return erases_model or share.indices is None
        case "final_weights":
            has_stored_model = any(item[1] == "model" for item in run.state.iter_retained_blobs())
            return ref.content == "rows" and (erases_model if has_stored_model else share.is_fitted)
        case "start_weights" | "recipe":
            return ref.content == "rows" and share.is_fitted
        case "error":  # A message may quote a number in any format, so it cannot be searched for theirs.
            return share.indices != [] or share.pattern.matches_text(
                run.load_blob(role, entry).decode(errors="replace")
            )
    return False


def _has_subject(run: StoredRun, entry: AnyEntry, ref: BlobRef, share: TrainingShare) -> bool:
    """Return whether the fitted model `ref` may hold a row of the person, or a text that only they had."""
    may_have_row = ref.content == "rows" and share.is_fitted
    if not (may_have_row or share.unique_texts):
        return False
    try:
        if isinstance(get_backend(run.started), BoosterBackend):
            return _has_subject_in_booster(run, share)
        estimator = load_predictor(run.load_blob("model", entry)).estimator
    except UnavailableError:
        return share.is_fitted
    if may_have_row and (share.indices is None or can_retain_rows(estimator, share.indices)):
        return True
    return not share.unique_texts.isdisjoint(map(normalize_text, iter_fitted_texts(estimator)))


def _has_subject_in_booster(run: StoredRun, share: TrainingShare) -> bool:
    """Return `_has_subject` for the booster of `run`, or raise UnavailableError if that cannot be determined."""
    predictor = cast("BoosterModel", load_model(run)).predictor
    if share.indices is None or not share.unique_texts.isdisjoint(map(normalize_text, iter_booster_texts(predictor))):
        return True
    if not share.indices:
        return False
    X, row_indices = open_inputs(run).load_remaining_features()
    return retains_rows(predictor, X, np.flatnonzero(np.isin(row_indices, share.indices)).tolist())


def _build_placeholder(index: int) -> str:
    return f"(erased {index + 1})"


def _redact_encoding(encoding: Encoding, unique_texts: frozenset[str]) -> bytes | None:
    """Return `encoding` with a placeholder for each of `unique_texts`, so that the features keep their indices."""
    columns = []
    for column in encoding.columns:
        categories = column.categories and tuple(
            _build_placeholder(index) if normalize_text(name) in unique_texts else name
            for index, name in enumerate(column.categories)
        )
        columns.append(copy.replace(column, categories=categories))
    return None if tuple(columns) == encoding.columns else encode_canonical(Encoding(tuple(columns)))


def _redact_feature_names(names: list[str], unique_texts: frozenset[str]) -> bytes | None:
    """A name is redacted if it has one of `unique_texts`, or is a token of one as a vectorizer would split it."""
    patterns = [IdentifierPattern(text) for text in unique_texts]
    redacted_names = [
        _build_placeholder(index) if _contains_unique_text(name, patterns, unique_texts) else name
        for index, name in enumerate(names)
    ]
    return None if redacted_names == names else msgspec.json.encode(redacted_names)


def _contains_unique_text(name: str, patterns: list[IdentifierPattern], unique_texts: frozenset[str]) -> bool:
    token = normalize_text(name.rpartition("__")[2])
    return any(pattern.matches_text(name) for pattern in patterns) or any(
        token in text and IdentifierPattern(token).matches_text(text) for text in unique_texts
    )


def iter_group_changes(run: StoredRun, names_by_evaluation: Mapping[int, Set[str]]) -> Iterator[PlannedChange]:
    """Yield the changes that drop groups, by normalized name, from each measurement of the given evaluations."""

    def drop_groups(groups: list[dict[str, Any]], evaluation: int) -> list[dict[str, Any]]:
        names = names_by_evaluation.get(evaluation, ())
        return [group for group in groups if normalize_text(group["name"]) not in names]

    for entry, role, ref in run.state.iter_retained_blobs():
        if role not in ("groups", "recounted_groups"):
            continue
        stored = msgspec.json.decode(run.load_blob(role, entry))
        redacted: list[Any]
        if role == "groups":
            redacted = drop_groups(stored, entry.number)
        else:
            recounts = zip(getattr(entry.body, "recounts", ()), stored, strict=True)
            redacted = [drop_groups(groups, recount.evaluation or entry.number) for recount, groups in recounts]
        if redacted != stored:
            yield PlannedChange(entry, role, ref, Blob.from_content(encode_canonical(redacted), "rows"))

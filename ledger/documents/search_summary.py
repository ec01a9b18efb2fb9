"""The outcome of a hyperparameter search."""

from operator import attrgetter

from ledger.audit.verified_view import VerifiedView
from ledger.documents.json_struct import JsonStruct, JsonValue
from ledger.schema.lifecycle_entries import SearchCandidate
from ledger.schema.training_metadata import TypedValue
from ledger.state.run_state import RunState
lazy from ledger.backends.typed_json import to_display_json


class CandidateScore(JsonStruct, frozen=True, kw_only=True):
    """A score is None if it is not finite, as after a failed fit."""

    rank: int
    params: dict[str, JsonValue]
    mean_score: float | None
    std_score: float | None


class SearchSummary(JsonStruct, frozen=True, kw_only=True):
    """The best candidate, whose final step is of the class `estimator`. `candidates` are in order of rank."""

    best_params: dict[str, JsonValue]
    best_score: float | None
    estimator: str
    scoring: str
    split_count: int
    candidate_count: int
    candidates: list[CandidateScore] | None


def decode_typed_values(values: dict[str, TypedValue]) -> dict[str, JsonValue]:
    return {name: to_display_json(value) for name, value in values.items()}


def build_search_summary(view: VerifiedView, run: RunState) -> SearchSummary | None:
    """Return the search of `run`, if it recorded one. Its `candidates` are None if their blob is unavailable."""
    if run.stop is None or (search := run.stop.search) is None:
        return None
    candidates = view.load_json_blob(run.get_blob_ref("search"), list[SearchCandidate])
    return SearchSummary(
        best_params=decode_typed_values(search.best_params),
        best_score=search.best_score,
        estimator=search.estimator,
        scoring=search.scoring,
        split_count=search.split_count,
        candidate_count=search.candidate_count,
        candidates=None if candidates is None else sorted(map(_build_score, candidates), key=attrgetter("rank")),
    )


def _build_score(candidate: SearchCandidate) -> CandidateScore:
    return CandidateScore(
        rank=candidate.rank,
        params=decode_typed_values(candidate.params),
        mean_score=candidate.mean_score,
        std_score=candidate.std_score,
    )

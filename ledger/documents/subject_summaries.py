"""What the ledger stores about one person, and the outcome of erasing it."""

import copy
from collections.abc import Iterable
from decimal import Decimal
from typing import Literal

from msgspec.structs import asdict

from ledger.core.normalization import normalize_text
from ledger.documents.json_struct import IsoDate, JsonStruct, normalize_decimal
from ledger.schema.subject_entries import ROW_INDEX_ROLE
from ledger.state.decision import Decision, Prediction, get_decision_basis
lazy from ledger.actions.subject.plan import SubjectPlan
lazy from ledger.actions.subject.requests import SubjectData, SubjectErasure
lazy from ledger.actions.subject.search import Exclusion, Mention
lazy from ledger.state.ledger_state import LedgerState


class SubjectCell(JsonStruct, frozen=True, kw_only=True):
    column: str
    value: str | None


class SubjectRowSummary(JsonStruct, frozen=True, kw_only=True):
    """One stored row. `row` is its number in the source that entry number `entry` read."""

    model: str
    run: int
    entry: int
    use: Literal["training", "holdout", "test", "scored", "trial", "outcome"]
    file_name: str | None
    row: int
    cells: list[SubjectCell]


class SubjectDecision(JsonStruct, frozen=True, kw_only=True):
    """A run without a threshold has `prediction` in place of `score`, `threshold` and `predicted_positive`."""

    run: int
    entry: int
    row: int
    day: IsoDate
    score: Decimal | None = None
    threshold: Decimal | None = None
    predicted_positive: bool | None = None
    prediction: Decimal | str | None = None


class SubjectBlob(JsonStruct, frozen=True, kw_only=True):
    """A blob that holds data of the person. An erasure deletes it whole if `deleted`, and otherwise replaces it."""

    run: int
    entry: int
    role: str
    deleted: bool


class SubjectExclusion(JsonStruct, frozen=True, kw_only=True):
    """Why the blob or the field `role` of entry number `entry` cannot be searched, or cannot be erased."""

    run: int | None
    entry: int
    role: str
    cause: Literal["no_identifiers", "rows_erased", "attachment", "class_name", "other_row", "shared_blob"]


class SubjectMention(JsonStruct, frozen=True, kw_only=True):
    """The identifier occurs in `field` of entry number `entry`. `text` is None for a report or an attachment."""

    entry: int
    kind: str
    run: int | None
    field: str
    text: str | None


class SubjectInventory(JsonStruct, frozen=True, kw_only=True):
    """`model_runs` have a model that holds the person. `remaining` cannot be erased with their rows."""

    row_count: int
    blobs: list[SubjectBlob]
    model_runs: list[int]
    mentions: list[SubjectMention]
    unsearched: list[SubjectExclusion]
    remaining: list[SubjectExclusion]


class SubjectSummary(SubjectInventory, frozen=True, kw_only=True):
    id: str
    rows: list[SubjectRowSummary]
    decisions: list[SubjectDecision]


class ReplayVerdict(JsonStruct, frozen=True, kw_only=True):
    run: int
    verdict: str


class SubjectErasureSummary(SubjectInventory, frozen=True, kw_only=True):
    """`entry` is None before the erasure. `complete` is False if anything is in `remaining` or `unsearched`.

    `shared_with` are the `runs` of other models, which stored the same table. `other_models` keep rows with the same
    identifier. `needs_data` are the runs that lose training rows.
    """

    entry: int | None
    model: str
    complete: bool
    runs: list[int]
    shared_with: list[int]
    needs_data: list[int]
    other_models: list[str]
    replays: list[ReplayVerdict]
    backups: list[str]


def _convert_exclusions(exclusions: Iterable[Exclusion]) -> list[SubjectExclusion]:
    return [
        SubjectExclusion(run=exclusion.run or None, entry=exclusion.entry, role=exclusion.role, cause=exclusion.cause)
        for exclusion in dict.fromkeys(exclusions)
    ]


def _list_rows(state: LedgerState, plans: list[SubjectPlan]) -> list[SubjectRowSummary]:
    rows = {(row.entry.number, row.number): row for plan in plans for row in plan.rows}
    return [
        SubjectRowSummary(
            model=state.get_run(row.entry.run).started.body.model,
            run=row.entry.run,
            entry=row.entry.number,
            use=row.use,
            file_name=row.file_name,
            row=row.number,
            cells=[SubjectCell(column=column, value=value) for column, value in row.cells],
        )
        for _, row in sorted(rows.items())
    ]


def _build_inventory(plans: list[SubjectPlan], mentions: list[Mention]) -> SubjectInventory:
    changes = {key: change for plan in plans for key, change in plan.changes.items() if change.role != ROW_INDEX_ROLE}
    return SubjectInventory(
        row_count=sum(change.row_count for change in changes.values()),
        blobs=[
            SubjectBlob(run=change.entry.run, entry=number, role=role, deleted=change.replacement is None)
            for (number, role), change in sorted(changes.items())
        ],
        model_runs=sorted({number for plan in plans for number in plan.list_model_runs()}),
        mentions=[
            SubjectMention(
                entry=mention.entry.number,
                kind=mention.entry.kind,
                run=mention.entry.run or None,
                field=mention.field,
                text=mention.text,
            )
            for mention in mentions
        ],
        unsearched=_convert_exclusions(
            exclusion
            for plan in plans
            for exclusion in plan.unsearched
            if (exclusion.entry, exclusion.role) not in changes
        ),
        remaining=_convert_exclusions(exclusion for plan in plans for exclusion in plan.remaining),
    )


def build_subject_summary(data: SubjectData) -> SubjectSummary:
    return SubjectSummary(
        **asdict(_build_inventory(data.plans, data.mentions)),
        id=data.identifier,
        rows=_list_rows(data.state, data.plans),
        decisions=[_build_decision(decision) for decision in data.decisions],
    )


def build_subject_erasure(erasure: SubjectErasure) -> SubjectErasureSummary:
    plan, inventory = erasure.plan, _build_inventory([erasure.plan], erasure.mentions)
    models = {number: normalize_text(erasure.state.get_run(number).started.body.model) for number in plan.list_runs()}
    return SubjectErasureSummary(
        **asdict(inventory),
        entry=erasure.entry,
        model=plan.model,
        complete=not (inventory.remaining or inventory.unsearched),
        runs=list(models),
        shared_with=[number for number, model in models.items() if model != normalize_text(plan.model)],
        needs_data=sorted({row.entry.run for row in plan.rows if row.use in ("training", "holdout")}),
        other_models=erasure.other_models,
        replays=[ReplayVerdict(run=run, verdict=body.comparison.verdict) for run, body in erasure.replays.items()],
        backups=erasure.backups,
    )


def _build_decision(decision: Decision | Prediction) -> SubjectDecision:
    batch, day = decision.batch, get_decision_basis(decision).day.isoformat()
    summary = SubjectDecision(run=batch.run, entry=batch.number, row=decision.row, day=day)
    if isinstance(decision, Prediction):
        value = decision.value
        return copy.replace(summary, prediction=value if isinstance(value, str) else normalize_decimal(value))
    score, threshold = normalize_decimal(decision.score), normalize_decimal(decision.threshold)
    return copy.replace(summary, score=score, threshold=threshold, predicted_positive=decision.is_predicted_positive)

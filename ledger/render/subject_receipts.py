"""The text that `subject show` and `subject erase` print."""

from collections import defaultdict

from ledger.core.decimals import format_decimal
from ledger.documents.subject_summaries import (
    SubjectDecision,
    SubjectErasureSummary,
    SubjectExclusion,
    SubjectInventory,
    SubjectSummary,
)
from ledger.render.block_formatter import Blocks, format_cell
from ledger.render.blocks import Bullets, Grid, Heading, KeyValueList, Paragraph, Tone
from ledger.render.english import build_hint, format_quantity, format_runs

_ROLE_DESCRIPTIONS = frozendict(
    encoding="a category name that only this person has",
    feature_names="a feature name made from a value that only this person has",
    groups="the metrics of a group that has only this person",
    recounted_groups="the metrics of a group that has only this person",
    reference="the model's outputs on the training rows",
    drift_reference="the bins that drift is measured in",
    bin_counts="the counts that drift is measured from",
    error="the failure's message, which may quote a cell",
    model="the fitted model",
    final_weights="the final weights",
    start_weights="the initial weights",
    probe="the synthetic rows that check the model after a library upgrade",
    recipe="the estimator and its fit parameters, without which the run cannot be replayed",
)
_CAUSE_DESCRIPTIONS = frozendict(
    no_identifiers="its rows have no identifiers. If the person is among them, use `trainledger erase {run}`.",
    rows_erased=(
        "its blob `{role}` names a category of this person. Whether others had it is unknown, because the training "
        "rows were erased or never stored. `trainledger erase {run} --with-model` removes it."
    ),
    attachment="an attachment. Read it, and use `trainledger attachment erase` if it concerns the person.",
    class_name="the entry names a class of the label that only this person has. An entry cannot be erased.",
    other_row="a cell of another row mentions the identifier. `trainledger erase {run}` removes that table.",
    shared_blob="it has a blob `{role}` with the same bytes. `trainledger erase {run} --with-model` removes it.",
)


def render_subject(summary: SubjectSummary) -> Blocks:
    if not summary.rows:
        yield Paragraph(f'No stored row has the identifier "{summary.id}".')
    else:
        yield Paragraph(f'The identifier "{summary.id}" is in {format_quantity(summary.row_count, "stored row")}.')
    if len({row.model for row in summary.rows}) > 1:
        yield Paragraph(
            "These rows belong to several models, which may use the identifier for different people.", "medium"
        )
    for row in summary.rows:
        source = f" of {row.file_name}" if row.file_name else ""
        yield Heading(f"Run {row.run} ({row.model}), entry {row.entry}: {row.use} row {row.row}{source}", 2)
        yield KeyValueList([(cell.column, "(missing)" if cell.value is None else cell.value) for cell in row.cells])
    if summary.decisions:
        yield Heading("Decisions", 2)
        decisions = [
            (
                decision.day,
                str(decision.run),
                format_cell(decision.score, format_decimal),
                format_cell(decision.threshold, format_decimal),
                _format_prediction(decision),
            )
            for decision in summary.decisions
        ]
        yield Grid(["Date", "Run", "Score", "Threshold", "Predicted"], decisions, "lrrrl")
    yield from _render_derived_blobs(summary, "Also stored", with_action=False)
    yield from _render_limits(summary)


def render_subject_erasure_plan(summary: SubjectErasureSummary) -> Blocks:
    rows = format_quantity(summary.row_count, "row")
    yield Paragraph(f"This permanently erases {rows} of one person from {format_runs(summary.runs)}.", "high")
    yield from _render_derived_blobs(summary, "Also to be erased", with_action=True)
    yield from _render_effects(summary)


def render_subject_erasure(summary: SubjectErasureSummary) -> Blocks:
    rows = format_quantity(summary.row_count, "row")
    yield Paragraph(f"Erased {rows} of one person from {format_runs(summary.runs)}, in entry {summary.entry}.")
    if summary.remaining:
        yield Paragraph("The erasure is incomplete: the ledger still holds data of this person.", "critical")
    elif summary.unsearched:
        yield Paragraph("The erasure may be incomplete: some stored data could not be searched.", "high")
    for replay in summary.replays:
        tone: Tone = "high" if replay.verdict == "differs" else "plain"
        yield Paragraph(f"Run {replay.run} was replayed first, with the verdict {replay.verdict}.", tone)
    yield from _render_derived_blobs(summary, "Also erased", with_action=True)
    yield from _render_effects(summary)
    yield build_hint(
        "Weights, medians and metrics that were computed with these rows remain. Source files, and backups, copies "
        "and bundles made earlier, may still hold the rows."
    )


def _render_derived_blobs(inventory: SubjectInventory, title: str, *, with_action: bool) -> Blocks:
    entries_by_item = defaultdict[tuple[int, str], list[int]](list)
    for blob in inventory.blobs:
        if description := _ROLE_DESCRIPTIONS.get(blob.role):
            if blob.role == "reference" and not (with_action and blob.deleted):
                description = "the model's output on this person's training row"
            entries_by_item[blob.run, description].append(blob.entry)
    items = [
        f"Run {run}, {f'{len(entries):,} entries' if entries[1:] else f'entry {entries[0]}'}: {description}."
        for (run, description), entries in entries_by_item.items()
    ]
    if items:
        yield Heading(title, 2)
        yield Bullets(items)


def _render_effects(summary: SubjectErasureSummary) -> Blocks:
    if summary.shared_with:
        yield Paragraph(f"Another model stored the same table, in {format_runs(summary.shared_with)}.", "medium")
    if unusable_runs := [blob.run for blob in summary.blobs if blob.role == "model"]:
        yield Paragraph(f"Without the model, no case can be scored with {format_runs(unusable_runs)}.", "high")
    if summary.needs_data:
        yield Paragraph(f"The ledger can no longer replay {format_runs(summary.needs_data)}.")
    for model in summary.other_models:
        yield Paragraph(
            f'The model "{model}" keeps rows with the same identifier. If they are the same person\'s, erase them '
            "with that model's name.",
            "medium",
        )
    yield from _render_limits(summary)


def _render_limits(inventory: SubjectInventory) -> Blocks:
    for title, exclusions in (
        ("Cannot be erased with the rows", inventory.remaining),
        ("Not searched", inventory.unsearched),
    ):
        if exclusions:
            yield Heading(title, 2)
            yield Bullets(list(map(_describe_exclusion, exclusions)))
    if inventory.mentions:
        yield Heading("Text that mentions the identifier, which an erasure does not remove", 2)
        mentions = [
            (str(mention.entry), mention.kind, mention.field, mention.text or "(in its content)")
            for mention in inventory.mentions
        ]
        yield Grid(["Entry", "Kind", "Field", "Text"], mentions, "rlll")


def _describe_exclusion(exclusion: SubjectExclusion) -> str:
    location = f"Run {exclusion.run}, entry {exclusion.entry}" if exclusion.run else f"Entry {exclusion.entry}"
    return f"{location}: {_CAUSE_DESCRIPTIONS[exclusion.cause].format(run=exclusion.run, role=exclusion.role)}"


def _format_prediction(decision: SubjectDecision) -> str:
    if (prediction := decision.prediction) is None:
        return "positive" if decision.predicted_positive else "negative"
    return prediction if isinstance(prediction, str) else format_decimal(prediction)

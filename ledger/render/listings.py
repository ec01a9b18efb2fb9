"""The results that are mainly a table. They are in English only."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import cache

from ledger.core.decimals import format_decimal
from ledger.documents.messages import MessageFormatter
from ledger.render import result_tables
from ledger.render.block_formatter import Blocks
from ledger.render.blocks import Cell, Code, Grid, Paragraph, Text, Tone
from ledger.render.english import build_hint, format_quantity
lazy from ledger.documents.log_entries import EntryList, EntrySummary
lazy from ledger.documents.model_inventory import FindingList, ModelList
lazy from ledger.documents.replay_summaries import Replay, list_replay_versions
lazy from ledger.documents.run_comparison import RunComparison
lazy from ledger.documents.run_metrics import ListedRun, RunList
lazy from ledger.documents.threshold_choice import ThresholdChoice
lazy from ledger.documents.worksheet import TrainingWorksheet

_VERDICT_TONES: Mapping[str, Tone] = frozendict(identical="good", within_tolerance="good", differs="critical")
_WORKSHEET_TITLES = frozendict(
    epoch="Epoch", row="Row", sum="Sum", answer="Prediction", truth="Label", error="Error", bias="Bias"
)
_MAX_LIST_ITEMS = 4
HEADLINE_METRICS = ("auc", "accuracy", "precision", "recall", "deviance", "gini", "rmse", "mae", "silhouette")
_MAX_WORD_LENGTH = 19
_MAX_TAG_LENGTH = 40


def _format_value(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Decimal):
        return format_decimal(value)
    if isinstance(value, list):
        overflow_note = f", … ({len(value)} in all)" if len(value) > _MAX_LIST_ITEMS else ""
        return ", ".join(map(_format_value, value[:_MAX_LIST_ITEMS])) + overflow_note
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _build_grid(columns: result_tables.Columns, titles: Mapping[str, str], alignments: str) -> Grid:
    """Return a table of those `columns` that have a title in `titles`, in the order of `titles`."""
    rows = zip(*(map(_format_value, columns[name]) for name in titles), strict=True)
    return Grid(list(titles.values()), list(rows), alignments)


def render_run_list(run_list: RunList) -> Blocks:
    if not run_list.runs:
        yield Paragraph("No run matches.")
        return
    # Algorithms and stop reasons are shown as words, which can wrap where a code cannot.
    formatter, columns = MessageFormatter(), result_tables.build_run_columns(run_list)
    format_reason = cache(lambda reason: formatter.format_message(f"stop_reason.{reason or 'no_stop'}"))
    columns["algorithm"] = list(map(cache(formatter.format_algorithm), columns["algorithm"]))
    columns["stop_reason"] = [
        format_reason(reason) + (" (unreliable)" if run.stop and run.stop.is_reason_unreliable else "")
        for reason, run in zip(columns["stop_reason"], run_list.runs, strict=True)
    ]
    for index, run in enumerate(run_list.runs):
        if imported := run.imported:
            columns["started_on"][index] = f"{imported.started_on or 'Unknown'} (imported {run.started_on})"
            columns["trained_by"][index] = f"{imported.user or 'Unknown'} (imported by {run.trained_by})"
    titles = {"run": "Run", "model": "Model", "algorithm": "Algorithm", "started_on": "Started", "trained_by": "By"}
    titles |= {"stop_reason": "Stop", "stop_epoch": "Epoch", "threshold": "Threshold"}
    yield _build_grid(columns, titles, "rlllllrr")
    if detail_rows := [_format_run_details(run) for run in run_list.runs if run.metrics or run.tags]:
        yield Grid(["Run", "Measured on", "Metrics", "Tags"], detail_rows, "rlll")
    yield build_hint(f"{format_quantity(len(run_list.runs), 'run')}. `trainledger record RUN` shows one in full.")


def _format_run_details(run: ListedRun) -> list[str]:
    """Return the cells of `run` in the table of metrics and tags. The JSON has those that are left out."""
    names = [name for name in HEADLINE_METRICS if name in run.metrics] or list(run.metrics)
    metrics = [f"{name}={_format_value(run.metrics[name]) or '–'}" for name in names[:_MAX_LIST_ITEMS]]
    tags = [f"{key}={value[:_MAX_TAG_LENGTH]}{'…' * (len(value) > _MAX_TAG_LENGTH)}" for key, value in run.tags.items()]
    source = "(declared)" if run.metrics_source == "declared" else run.metrics_source and f"{run.metrics_source} rows"
    return [str(run.run), source or "", _format_value(metrics), _format_value(tags)]


def render_entry_list(entry_list: EntryList) -> Blocks:
    def format_actor(entry: EntrySummary) -> str:
        database_role = f", role {entry.database_role}" if entry.database_role else ""
        return f"{entry.actor} ({entry.account}@{entry.host}{database_role})"

    rows = [
        [
            str(entry.number),
            entry.at[:19].replace("T", " "),
            _format_value(entry.run),
            format_actor(entry),
            f"[Voided by entry {entry.voided_by}] {entry.summary}" if entry.voided_by else entry.summary,
        ]
        for entry in entry_list.entries
    ]
    yield Grid(["Entry", "Recorded (UTC)", "Run", "Actor", "Summary"], rows, "rlrll")


def render_model_list(model_list: ModelList) -> Blocks:
    if not model_list.models:
        yield Paragraph("No model is registered or deployed.")
        return
    titles = {"model": "Model", "owner": "Owner", "tier": "Tier", "run": "Run in use", "threshold": "Threshold"}
    titles |= {"approval": "Approval", "purpose": "Purpose"}
    yield _build_grid(result_tables.build_model_columns(model_list), titles, "lllrrll")


def render_finding_list(finding_list: FindingList) -> Blocks:
    if not finding_list.findings:
        yield Paragraph("There are no findings.")
        return
    titles = {name: name.capitalize() for name in ("finding", "status", "severity", "run", "owner")}
    titles |= {"due_on": "Due", "overdue": "Overdue", "title": "Title"}
    yield _build_grid(result_tables.build_finding_columns(finding_list), titles, "rllrllll")


def render_worksheet(worksheet: TrainingWorksheet) -> Blocks:
    columns, _ = result_tables.format_worksheet_columns(worksheet)
    titles = {name: _WORKSHEET_TITLES.get(name) or name.removeprefix("weight ") for name in columns}
    yield _build_grid(columns, titles, "r" * len(titles))
    hint = "The weights and the bias are those after the row. A wide worksheet is easier to read as an .xlsx file."
    if len(worksheet.epochs) < worksheet.last_epoch:
        hint += f" Run {worksheet.run} has {worksheet.last_epoch:,} epochs; "
        hint += f"`trainledger trace {worksheet.run} --epochs FIRST-LAST` shows others."
    yield build_hint(hint)


def _describe_replay(replay: Replay) -> str:
    sentences = [replay.detail]
    if replay.verdict == "identical" and replay.epochs_compared:
        sentences.append(f"Errors and weights agree in all {format_quantity(replay.epochs_compared, 'epoch')}.")
    elif replay.verdict == "identical":
        sentences.append("The fitted model is the same.")
    if replay.largest_difference is not None:
        sentences.append(f"Largest difference: {replay.largest_difference:.3g}.")
    if replay.decisions_changed is not None:
        sentences.append(f"Decisions changed: {replay.decisions_changed:,}.")
    versions_text = ", ".join(list_replay_versions(replay))
    if replay.recorded_environment:
        sentences.append(
            f"Ran {'on a worker, ' * bool(replay.on_cluster)}in the recorded environment: {versions_text}."
        )
    elif replay.on_cluster and versions_text:
        sentences.append(f"Ran on a worker: {versions_text}.")
    for package, versions in replay.environment.iter_items():
        sentences.append(f"{package} was {versions.then or 'absent'}, and is {versions.now or 'absent'}.")
    return " ".join(filter(None, sentences))


def render_replay_list(replays: list[Replay], seed: int | None = None) -> Blocks:
    """Yield the verdicts of `replays`, which are a sample if `seed` is set."""
    rows: list[Sequence[Cell]] = [
        (str(replay.run), Text(replay.verdict, _VERDICT_TONES.get(replay.verdict, "medium")), _describe_replay(replay))
        for replay in replays
    ]
    yield Grid(["Run", "Verdict", "Detail"], rows, "rll") if rows else Paragraph("There is no run to replay.")
    if seed is not None:
        yield build_hint(f"`trainledger reproduce --sample {len(rows)} --seed {seed}` selects this sample again.")


def render_threshold_choice(choice: ThresholdChoice) -> Blocks:
    table_name = choice.data.file_name or "the given table"
    yield Paragraph(f"Run {choice.run} on {table_name}, {format_quantity(choice.data.rows, 'row')}.")
    if choice.is_training_table:
        yield Paragraph("The run was trained on this table, so these counts are optimistic.", "medium")
    titles = {
        "threshold": "Threshold",
        "flagged": "Predicted positive",
        "fp": "False positives",
        "fn": "False negatives",
    }
    if choice.current.cost is not None:
        titles["cost"] = "Cost"
    columns = result_tables.build_threshold_columns(choice)
    grid = _build_grid(columns, titles, "")
    rows = [
        [*row, Text(", ".join(["in force"] * is_current + ["best"] * is_best), "good")]
        for row, is_current, is_best in zip(grid.rows, columns["current"], columns["best"], strict=True)
    ]
    yield Grid([*grid.headers, ""], rows, "r" * len(titles) + "l")
    if choice.scale in ("sum", "decision_value"):
        yield build_hint("These scores are not probabilities. The counts hold for these rows, and may not for others.")
    if choice.command:
        candidates = format_quantity(choice.considered, "candidate")
        yield Paragraph(f"Nothing has changed. To use the best of {candidates}, give your reason:")
        yield Code(choice.command)
    elif choice.best:
        yield build_hint("The threshold in force is the best.")
    else:
        yield build_hint("To select the best, pass the costs of both kinds of error, or a review capacity.")


def _truncate_words(value: object) -> str:
    """Return `value` with its long words truncated, because two digests do not fit side by side."""
    words = _format_value(value).split(" ")
    return " ".join(word if len(word) <= _MAX_WORD_LENGTH else f"{word[:_MAX_WORD_LENGTH]}…" for word in words)


def render_comparison(comparison: RunComparison) -> Blocks:
    rows = [
        (
            name.replace("_", " "),
            *(Text(_truncate_words(value), "muted" if is_same else "plain") for value in values),
            "" if is_same else "≠",
        )
        for name, *values, is_same in zip(*result_tables.build_comparison_columns(comparison).values(), strict=True)
    ]
    yield Grid(["", *(f"Run {record.run}" for record in comparison.runs), ""], rows, "llll")
    if (decisions := comparison.decisions) is None:
        yield build_hint(f"Decisions were not compared. {comparison.not_compared}")
        return
    row_numbers = ", ".join(map(str, decisions.first_rows))
    if decisions.differing > len(decisions.first_rows):
        row_numbers += ", …"
    yield Paragraph(
        f"At today's thresholds, on {decisions.rows_from}, the runs decide {decisions.differing:,} of "
        f"{format_quantity(decisions.rows, 'row')} differently{f': {row_numbers}' if row_numbers else ''}."
    )

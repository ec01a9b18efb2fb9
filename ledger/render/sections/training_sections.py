"""The training metadata that a record must state (learning rate, initial weights, stop, threshold) and its meaning."""

from ledger.documents.record import ArrayDigest, Record
from ledger.documents.run_summary import RunSummary, Stop
from ledger.render.block_formatter import BlockFormatter, Blocks, join_sentences
from ledger.render.blocks import Paragraph, Tone

_TASKS_WITHOUT_THRESHOLD = ("multiclass", "regression", "clustering", "projection")


def get_stop_reason(run: RunSummary) -> str:
    return run.stop.reason if run.stop else "no_stop"


def format_stop_reason(run: RunSummary, formatter: BlockFormatter) -> str:
    reason = formatter.format_message(f"stop_reason.{get_stop_reason(run)}")
    return formatter.format_message("stop.label", reason=reason, unreliable=_is_reason_unreliable(run))


def _is_reason_unreliable(run: RunSummary) -> bool:
    return bool(run.stop and run.stop.is_reason_unreliable)


def is_model_unstored(record: Record) -> bool:
    """Return whether training produced a model that the ledger could not store."""
    return record.scoring_blocker is not None and record.scoring_blocker.code == "not_stored"


def has_stopped_without_model(record: Record) -> bool:
    """Return whether training ended without producing a model."""
    return record.stop is not None and not record.stop.has_model and not is_model_unstored(record)


def get_training_row_count(record: Record) -> int | None:
    return record.data.training_rows if record.data else None


def format_shapes(arrays: ArrayDigest, formatter: BlockFormatter) -> str:
    return formatter.format_list(["×".join(map(str, shape)) or "1" for shape in arrays.shapes], 6)


def render_training_metadata(record: Record, formatter: BlockFormatter) -> Blocks:
    yield formatter.build_key_values(
        ("learning_rate", _describe_learning_rate(record, formatter)),
        ("initial_weights", _describe_initial_weights(record, formatter)),
        ("stop", _describe_stop(record, formatter)),
        ("threshold", _describe_threshold(record, formatter)),
    )
    if record.stop and record.source != "declare" and (explanation := _explain_stop(record, record.stop, formatter)):
        yield Paragraph(explanation, _get_stop_tone(record, record.stop))
    if record.search:
        yield Paragraph(formatter.format_message("search.brief", record.search))
    if is_model_unstored(record):
        yield Paragraph(formatter.format_message("meaning.not_stored"), "medium")


def render_announcement(record: Record, formatter: BlockFormatter) -> Blocks:
    outcome = format_stop_reason(record, formatter)
    yield Paragraph(
        formatter.format_message("run.announcement", record, outcome=outcome, declared=record.source == "declare")
    )


def render_next_step(record: Record, formatter: BlockFormatter) -> Blocks:
    is_trained = record.stop is not None and not has_stopped_without_model(record)
    can_evaluate = is_trained and record.task in ("binary", "multiclass", "regression")
    needs_scores = can_evaluate and record.scoring_blocker is not None
    yield Paragraph(
        formatter.format_message("run.next", record, by_scores=needs_scores, measurable=can_evaluate), "muted"
    )


def _is_stopped_early(record: Record, stop: Stop) -> bool:
    # scikit-learn's Perceptron reports convergence when its loss reaches a plateau, even with errors left.
    is_plateau = record.algorithm == "Perceptron" and bool(stop.errors)
    return stop.reason in ("manual_stop", "epoch_limit", "not_converged") or is_plateau


def _get_stop_tone(record: Record, stop: Stop) -> Tone:
    if has_stopped_without_model(record) or record.separable is False:
        return "high"
    return "medium" if stop.is_reason_unreliable or _is_stopped_early(record, stop) else "plain"


def _describe_basis(basis: str, record: Record, formatter: BlockFormatter) -> str:
    if basis != "declared":
        return ""
    if record.imported:
        return formatter.format_message("imported.declared")
    return formatter.format_message("duty.from_parameters" if record.source == "fit" else "duty.declared", record)


def _describe_learning_rate(record: Record, formatter: BlockFormatter) -> str:
    basis = record.learning_rate_basis
    if basis in ("not_applicable", "unknown"):
        return formatter.format_message(f"duty.learning_rate.{basis}")
    value, basis_note = (
        formatter.format_message("duty.learning_rate.value", record),
        _describe_basis(basis, record, formatter),
    )
    return f"{value.removesuffix('.')}. {basis_note}" if basis_note else value


def _describe_initial_weights(record: Record, formatter: BlockFormatter) -> str:
    basis, weights, origin = record.initial_weights_basis, record.initial_weights, record.initial_weights_origin
    if basis == "unknown" and origin == "warm_start":
        return formatter.format_message("origin.warm_start")
    if basis in ("not_applicable", "unknown"):
        return formatter.format_message(f"duty.weights.{basis}")
    values = ""
    if weights and len(weights) > 2 and not any(weights):
        values = formatter.format_message("duty.weights.zeros", record, count=len(weights))
    elif weights:
        numbers = formatter.copy_with_max_length(24).format_weight_list(weights, min(formatter.max_rows, 6))
        values = formatter.format_message("duty.weights.values", record, values=numbers)
    elif arrays := record.initial_arrays:
        values = formatter.format_message(
            "duty.weights.arrays", count=len(arrays.shapes), shapes=format_shapes(arrays, formatter)
        )
    origin_note = (
        formatter.format_message(f"origin.{origin}", record) if origin and not (origin == "zeros" and values) else ""
    )
    return join_sentences(values, origin_note, _describe_basis(basis, record, formatter))


def _describe_stop(record: Record, formatter: BlockFormatter) -> str:
    if (stop := record.stop) is None:
        return formatter.format_message("stop.none", record)
    if record.imported:
        return formatter.format_message("imported.stop", record.imported, failed=stop.reason == "failed")
    if record.source == "declare":
        return formatter.format_message("stop.elsewhere")
    # Only the perceptron counts errors during an epoch; an estimator's errors are those of its final model.
    epoch_errors = stop.errors if record.exact else None
    key = f"stop.{stop.reason}"
    if stop.is_reason_unreliable:
        key = "stop.as_recorded"
    elif stop.reason == "manual_stop" and stop.trigger is None and (record.source == "fit" or record.observed_library):
        key = "stop.by_callback"
    return join_sentences(
        formatter.format_message(key, stop, rows=get_training_row_count(record), errors=epoch_errors),
        formatter.format_message("stop.best_epoch", stop),
        formatter.format_message(f"trigger.{stop.trigger}", stop) if stop.trigger else "",
        formatter.format_message("stop.why", stop),
        formatter.format_message("stop.evidence", stop),
        _describe_basis(stop.basis, record, formatter),
    )


def _explain_stop(record: Record, stop: Stop, formatter: BlockFormatter) -> str:
    if has_stopped_without_model(record):
        return formatter.format_message("meaning.no_model")
    if stop.is_reason_unreliable:
        return formatter.format_message("meaning.unreliable")
    sentences = []
    if stop.reason == "early_stopping":
        sentences.append(formatter.format_message("meaning.early_stopping"))
    if stop.reason == "converged" and record.task in ("binary", "multiclass"):
        sentences.append(
            formatter.format_message(
                "meaning.converged", errors=stop.errors or None, rows=get_training_row_count(record)
            )
        )
    if _is_stopped_early(record, stop):
        sentences.append(formatter.format_message("meaning.cut_weights" if record.exact else "meaning.cut_model"))
    if record.exact:
        proof: str = record.separability_proof or "unknown"
        if proof == "diagnosis":
            proof = "separable" if record.separable else "inseparable"
        rows = formatter.format_message("meaning.rows", held_out=bool(record.data and record.data.holdout_rows))
        sentences.append(formatter.format_message(f"meaning.{proof}", record.cycle, rows=rows))
    return join_sentences(*sentences)


def _describe_threshold(record: Record, formatter: BlockFormatter) -> str:
    if has_stopped_without_model(record):
        return formatter.format_message("duty.threshold.no_model")
    if record.threshold is None and record.own_rule:
        return formatter.format_message("duty.threshold.own_rule")
    if record.threshold is None:
        is_applicable = record.task not in _TASKS_WITHOUT_THRESHOLD
        return formatter.format_message("duty.threshold.unknown" if is_applicable else "duty.threshold.not_applicable")
    shifts = record.threshold_shifts
    effective_shift = next((shift for shift in shifts if shift.entry == record.threshold_entry), None)
    if record.as_of < record.started_on:
        sentences = [formatter.format_message("duty.threshold.too_early", record)]
    elif not shifts:
        sentences = [formatter.format_message("duty.threshold.unshifted", record)]
    elif effective_shift is None:
        sentences = [formatter.format_message("duty.threshold.not_yet", record, count=len(shifts))]
    else:
        sentences = [
            formatter.format_message(
                "duty.threshold.shifted", effective_shift, as_of=record.as_of, late=effective_shift.backdated
            ),
            formatter.format_message("duty.threshold.count", count=len(shifts)) if len(shifts) > 1 else "",
        ]
    sentences.append(formatter.format_message("duty.threshold.fitted", record) if effective_shift is None else "")
    if record.source in ("track", "declare") and effective_shift is None:
        sentences.append(
            formatter.format_message("duty.threshold.assumed" if record.threshold_assumed else "duty.declared", record)
        )
    return join_sentences(*sentences, formatter.format_message(f"scale.{record.scale}") if record.scale else "")

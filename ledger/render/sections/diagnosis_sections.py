"""The diagnosis of a perceptron run: separability, sensitivity to the stop, and margin."""

from ledger.documents.diagnosis_summary import DiagnosisSummary
from ledger.render.block_formatter import BlockFormatter, Blocks, join_sentences
from ledger.render.blocks import Paragraph
lazy from ledger.documents.record import Record


def render_recorded_diagnosis(record: Record, formatter: BlockFormatter) -> Blocks:
    if record.diagnosis:
        yield from render_diagnosis(record.diagnosis, formatter)


def render_diagnosis(diagnosis: DiagnosisSummary, formatter: BlockFormatter) -> Blocks:
    yield formatter.build_heading("could_it_stop")
    if diagnosis.separable is None:
        yield Paragraph(formatter.format_message(f"diagnosis.undecided.{diagnosis.undecided or 'not_confirmed'}"))
    elif diagnosis.separable:
        yield Paragraph(formatter.format_message("diagnosis.separable"))
    else:
        yield Paragraph(formatter.format_message("diagnosis.inseparable", diagnosis, count=len(diagnosis.witness_rows)))
    yield Paragraph(
        join_sentences(
            formatter.format_message("diagnosis.best_epoch", diagnosis),
            formatter.format_message("diagnosis.nearby") if diagnosis.nearby_stops else "",
        )
    )
    yield from formatter.render_table(
        ">stop_epoch >decisions_changed >training_errors",
        diagnosis.nearby_stops,
        lambda stop: [formatter.format_count(count) for count in (stop.epoch, stop.decisions_changed, stop.errors)],
    )
    yield formatter.build_heading("how_close")
    yield Paragraph(
        join_sentences(
            formatter.format_message("diagnosis.closest", diagnosis) if diagnosis.closest_rows else "",
            formatter.format_message("diagnosis.margin", diagnosis, wrong_side=(diagnosis.margin or 0) < 0),
            formatter.format_message("diagnosis.best_margin", diagnosis),
        )
    )
    yield formatter.build_heading("no_probability")
    yield Paragraph(formatter.format_message("diagnosis.no_probability"))

"""Imported runs in the record and in the report, and the receipt of an import, which is in English only."""

from ledger.render.block_formatter import EMPTY_CELL, BlockFormatter, Blocks, format_cell, join_sentences
from ledger.render.blocks import Cell, Heading, Paragraph
from ledger.render.english import build_hint, format_quantity
lazy from ledger.documents.import_summaries import ImportedRun, ImportReceipt
lazy from ledger.documents.run_summary import RunSummary


def describe_import(run: RunSummary, imported: ImportedRun, formatter: BlockFormatter) -> str:
    return join_sentences(
        formatter.format_message("imported.made", run), formatter.format_message("imported.origin", imported)
    )


def render_imported_runs(runs: list[RunSummary], formatter: BlockFormatter) -> Blocks:
    def build_row(run: RunSummary) -> list[Cell]:
        imported = run.imported
        return [
            str(run.run),
            formatter.format_text(run.model),
            format_cell(imported.user if imported else None, formatter.format_text),
            format_cell(imported.started_on if imported else None, formatter.format_date),
            formatter.format_text((imported and imported.status) or EMPTY_CELL),
            formatter.format_text(run.trained_by),
            formatter.format_date(run.started_on),
        ]

    if runs:
        yield Heading(formatter.format_message("imported.heading", count=len(runs)), 2)
        yield Paragraph(formatter.format_message("imported.meaning", count=len(runs)))
        yield from formatter.render_table(
            "run model mlflow_user mlflow_start mlflow_status imported_by imported_on", runs, build_row
        )


def render_import_receipt(receipt: ImportReceipt) -> Blocks:
    other_counts = {
        "Already in the ledger": receipt.skipped_count,
        "Ended since an earlier import, and updated": receipt.updated_count,
        "Deleted in MLflow, and not imported": receipt.deleted_count,
    }
    yield Paragraph(
        join_sentences(
            f"Imported {format_quantity(receipt.imported_count, 'run')} from {receipt.store}.",
            *(f"{title}: {count:,}." for title, count in other_counts.items() if count),
        )
    )
    if receipt.imported_count:
        yield build_hint("They are recorded as declared. `trainledger runs` lists them.")

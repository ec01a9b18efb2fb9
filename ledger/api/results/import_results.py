"""The result of `import mlflow`."""

from ledger.api.results.result import Result
from ledger.documents.import_summaries import ImportReceipt
lazy from ledger.render.block_formatter import Blocks
lazy from ledger.render.sections.import_sections import render_import_receipt


class ImportResult(Result, ImportReceipt, frozen=True):
    """The result of `Ledger.import_mlflow`."""

    def _render_blocks(self) -> Blocks:
        return render_import_receipt(self)

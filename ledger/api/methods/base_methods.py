"""What the methods of every subject share."""

lazy from datetime import date

lazy from ledger.actions.session import Session
lazy from ledger.api.results.record_results import Run
lazy from ledger.documents.record import build_record


class BaseMethods:
    _session: Session

    def _read_record(self, run_number: int, as_of: date | None = None, lang: str = "en") -> Run:
        record = build_record(self._session.read_record_view(run_number), run_number, as_of)
        return Run.from_document(record, lang, self._session.path)

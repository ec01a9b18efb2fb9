"""Joins the actions on outcomes and monitoring to their documents."""

import copy

from ledger.actions.monitoring.monitor import monitor_model
from ledger.actions.monitoring.outcomes import record_outcomes
from ledger.actions.session import Session
from ledger.api.conversion import build_data_request
from ledger.api.results.monitoring_results import MonitoringResult, OutcomesResult
from ledger.core.arguments import validate_bool, validate_choice
from ledger.documents.messages import LANGUAGES
from ledger.documents.monitoring import build_monitoring, build_outcome_batch
from ledger.options import Column, OutcomeOptions, TableSource
from ledger.schema.monitoring_entries import PERIOD_UNITS


def add_outcomes(session: Session, model: str, data: TableSource, options: OutcomeOptions) -> OutcomesResult:
    request = build_data_request(
        data, options, OutcomeOptions, group=options.get("group"), weight=options.get("weight")
    )
    view, entry = record_outcomes(session, model, request)
    return OutcomesResult.from_document(build_outcome_batch(view.state, entry))


def get_monitoring(
    session: Session, model: str, by: str, group: Column | None, lang: str, *, record: bool | None
) -> MonitoringResult:
    unit, lang = validate_choice(by, PERIOD_UNITS, "by"), validate_choice(lang, LANGUAGES, "lang")
    data = monitor_model(session, model, unit, group, record=record is None or validate_bool(record, "record"))
    document = build_monitoring(data.state, model, unit, data.results, data.groups)
    document = copy.replace(document, group_column=data.group_column, is_recorded=data.is_recorded)
    return MonitoringResult.from_document(document, lang, session.path)

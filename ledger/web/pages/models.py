"""The inventory of models, and one model: its state on a date, its timeline and its monitoring."""

from datetime import date

from starlette.responses import Response

from ledger.errors import InputError
from ledger.web.context import PageContext
from ledger.web.pages.overview import bind_status_formatters, get_overview
from ledger.web.routing import Router
lazy from ledger.core.arguments import validate_choice
lazy from ledger.core.normalization import normalize_text
lazy from ledger.documents.log_entries import build_entry_list
lazy from ledger.documents.model_history import list_governance_entries, slice_history
lazy from ledger.documents.model_inventory import ModelStatus, build_model_status, build_model_summary
lazy from ledger.documents.model_overview import list_model_flags
lazy from ledger.documents.monitoring import build_monitoring
lazy from ledger.render.sections import governance_sections, monitoring_sections
lazy from ledger.schema.monitoring_entries import PERIOD_UNITS
lazy from ledger.state.fiscal_calendar import parse_date
lazy from ledger.state.use import list_model_uses

MODELS_PER_PAGE = 50
EVENTS_PER_PAGE = 30
MONITORING_TIMEOUT_SECONDS = 0.1

router = Router("models")


def _list_run_numbers(page: PageContext) -> dict[str, list[int]]:
    return page.served.condenser.list_run_numbers(page.view.state)


def _read_model(page: PageContext, as_of: date | None = None) -> ModelStatus:
    return build_model_status(page.condensed_view, page.query.get("name", ""), as_of)


@router.get("/models")
def list_models(page: PageContext) -> Response:
    view, run_numbers = page.condensed_view, _list_run_numbers(page)
    state = view.state
    overviews = {normalize_text(model.model): model for model in get_overview(page).models}
    keys = sorted(
        state.models.keys() | run_numbers.keys(), key=lambda key: (key not in overviews, key not in state.models, key)
    )
    window, rows = page.get_page_window(len(keys), MODELS_PER_PAGE), []
    for key in keys[window.start : window.stop]:
        numbers = run_numbers.get(key, [])
        name = state.models[key].name if key in state.models else state.runs[numbers[-1]].started.body.model
        rows.append((build_model_summary(state, name, view.today), overviews.get(key), numbers))
    return page.render("models.html", rows=rows, window=window, **bind_status_formatters(page))


@router.get("/model")
def show_model(page: PageContext) -> Response:
    as_of = date_error = None
    try:
        as_of = parse_date(text, "as_of") if (text := page.query.get("as_of")) else None
    except InputError:
        date_error = page.formatter.format_message("web.models.invalid_date")
    model, formatter, state = _read_model(page, as_of), page.formatter, page.condensed_view.state
    overview, key = get_overview(page), normalize_text(model.model)
    run_models = {number: normalize_text(run.started.body.model) for number, run in state.runs.items()}
    monitoring = page.get_cached(("recorded_monitoring", key), lambda: build_monitoring(state, model.model, "month"))
    return page.render(
        "model.html",
        400 if date_error else 200,
        model=model,
        date_error=date_error,
        is_today=model.as_of == overview.as_of,
        status_blocks=list(governance_sections.render_deployed_run(model, formatter)),
        description_blocks=list(governance_sections.render_registration(model, formatter)),
        period_blocks=list(governance_sections.render_deployment_periods(model, formatter)),
        monitoring_blocks=list(monitoring_sections.render_summary(monitoring, formatter)) if monitoring.periods else [],
        flags=list_model_flags(overview.flags, model.model),
        findings=[
            finding
            for finding in overview.findings
            if key in (normalize_text(finding.model or ""), run_models.get(finding.run or 0))
        ],
        **bind_status_formatters(page),
    )


@router.get("/model/timeline")
def show_timeline(page: PageContext) -> Response:
    model, state = _read_model(page), page.view.state
    has_runs = page.query.get("runs") != "hide"
    run_numbers = _list_run_numbers(page).get(normalize_text(model.model), []) if has_runs else []
    governance_entries = list_governance_entries(page.condensed_view.state, model.model)
    window = page.get_page_window(len(governance_entries) + len(run_numbers), EVENTS_PER_PAGE)
    entries = slice_history(state, governance_entries, run_numbers, window.start, window.stop)
    events = build_entry_list(entries, state.voids, page.lang).entries
    return page.render("model_timeline.html", model=model, events=events, window=window, has_runs=has_runs)


@router.get("/model/monitoring")
def show_monitoring(page: PageContext) -> Response:
    """The results are computed from the stored rows, as `monitor` does, but never recorded."""
    model, ledger = _read_model(page), page.ledger
    unit = validate_choice(page.query.get("by", "month"), PERIOD_UNITS, "by")
    job = blocks = None
    if list_model_uses(page.condensed_view.state, model.model):
        job = page.jobs.start_for_version(
            ("monitoring", model.model, unit),
            page.view.checkpoint.size,
            lambda _: ledger.monitor(model.model, by=unit, record=False),
        )
        if job.wait(MONITORING_TIMEOUT_SECONDS):
            blocks = monitoring_sections.render_monitoring_page(job.get_result(), page.lang).blocks
    return page.render("model_monitoring.html", model=model, unit=unit, job=job, blocks=blocks)

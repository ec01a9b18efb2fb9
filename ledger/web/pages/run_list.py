"""The list of runs, and the progress of those that are still training."""

from collections import Counter
from collections.abc import Iterable

from starlette.responses import JSONResponse, Response

from ledger.errors import InputError
from ledger.web.context import PageContext
from ledger.web.query_fields import QueryFields
from ledger.web.routing import Router
lazy from ledger.audit.verified_view import VerifiedView
lazy from ledger.documents.messages import PERCENT_METRICS, load_catalog
lazy from ledger.documents.run_index import METRIC_PREFIX, STOP_FILTERS, LiveRun, RunFacets, RunIndex, RunQuery
lazy from ledger.documents.run_metrics import ListedRun
lazy from ledger.render.block_formatter import EMPTY_CELL, BlockFormatter
lazy from ledger.render.listings import HEADLINE_METRICS
lazy from ledger.render.sections.governance_sections import format_approval
lazy from ledger.render.sections.summary_sections import build_stop_cell
lazy from ledger.web.served_ledger import ServedLedger

MAX_OPTIONS = 200
MAX_LIVE_RUNS = 10
METRIC_COLUMN_COUNT = 3
FILTER_NAMES = ("search", "model", "algorithm", "stop_reason", "status", "since", "until")

type Options = list[tuple[str, str]]

router = Router("runs")


def get_run_index(served: ServedLedger) -> RunIndex:
    index: RunIndex = served.indexes["runs"]
    return index


@router.on_load
def build_run_index(served: ServedLedger, view: VerifiedView) -> None:
    served.indexes["runs"] = index = RunIndex()
    index.update(view)


@router.get("/runs")
def show_runs(page: PageContext) -> Response:
    fields, index, formatter = QueryFields(page), get_run_index(page.served), page.formatter
    query = RunQuery(
        search=fields.get_text("search"),
        model=fields.get_text("model"),
        algorithm=fields.get_text("algorithm"),
        stop_reason=fields.get_text("stop_reason"),
        status=fields.get_text("status"),
        since=fields.parse_date("since"),
        until=fields.parse_date("until"),
        sort=fields.get_text("sort") or "run",
        is_descending=fields.get_text("order") != "asc",
        page=fields.parse_int("page") or 1,
    )
    try:
        run_page = None if fields.errors else index.find_page(page.view, query)
    except InputError as error:
        fields.add_error(str(error.parameter))
        run_page = None
    sort_metric = query.sort.removeprefix(METRIC_PREFIX) if query.sort.startswith(METRIC_PREFIX) else None
    metrics = _select_metric_columns(run_page.runs if run_page else [], [fields.get_text("metric"), sort_metric])
    live_runs = index.list_live_runs(page.view)
    return page.render(
        "run_list.html",
        fields.status_code,
        errors=fields.errors,
        query=query,
        run_page=run_page,
        is_filtered=any(map(fields.get_text, FILTER_NAMES)),
        options=_build_options(index.get_facets(page.view), fields, formatter),
        metrics=[(name, _format_metric_name(name, formatter)) for name in metrics],
        live_runs=live_runs[:MAX_LIVE_RUNS],
        omitted_live_count=max(0, len(live_runs) - MAX_LIVE_RUNS),
        describe_progress=describe_progress,
        format_metric=_format_metric,
        format_approval=format_approval,
        build_stop_cell=build_stop_cell,
    )


@router.get("/run-progress")
def get_run_progress(page: PageContext) -> Response:
    """Return the epoch and its description for each live run, by number."""
    live_runs = get_run_index(page.served).list_live_runs(page.view)
    return JSONResponse(
        {run.run: {"epoch": run.epoch, "text": describe_progress(run, page.formatter)} for run in live_runs}
    )


def describe_progress(run: LiveRun, formatter: BlockFormatter) -> str:
    parts = (formatter.format_message(f"web.runs.live.{name}", run) for name in ("epoch", "seen"))
    return " · ".join(filter(None, parts))


def _select_metric_columns(runs: list[ListedRun], requested_names: Iterable[str | None]) -> list[str]:
    """Return `requested_names`, after the metrics that are the first of most of `runs`, else the second, and so on."""
    names_by_run = [[name for name in HEADLINE_METRICS if name in run.metrics] or list(run.metrics) for run in runs]
    ranked_names = dict.fromkeys(
        name
        for rank in range(METRIC_COLUMN_COUNT)
        for name, _ in Counter(names[rank] for names in names_by_run if rank < len(names)).most_common()
    )
    return list(dict.fromkeys([*list(ranked_names)[:METRIC_COLUMN_COUNT], *filter(None, requested_names)]))


def _format_metric_name(name: str, formatter: BlockFormatter) -> str:
    """Return the label of a metric that trainledger computes, and any other `name` as the user declared it."""
    is_known = name in (*HEADLINE_METRICS, "fpr", "f1", "baseline", "average_precision", "ks", "brier", "rae", "rse")
    has_label = is_known and f"label.{name}" in load_catalog(formatter.lang)
    return formatter.format_label(name) if has_label else formatter.copy_with_max_length(40).format_text(name)


def _format_metric(run: ListedRun, name: str, formatter: BlockFormatter) -> str:
    if (value := run.metrics.get(name)) is None:
        return EMPTY_CELL
    # A declared accuracy may be a fraction or a percentage.
    is_percent = name in PERCENT_METRICS and run.metrics_source != "declared"
    return formatter.format_percent(value) if is_percent else formatter.format_float(value)


def _build_options(facets: RunFacets, fields: QueryFields, formatter: BlockFormatter) -> dict[str, Options]:
    """Return the options of each select element. They include its current value, even if no run has it."""

    def list_values(counts: Counter[str], name: str) -> list[str]:
        values = {value for value, _ in counts.most_common(MAX_OPTIONS)} | {fields.get_text(name)}
        return sorted(filter(None, values), key=str.casefold)

    format_message = formatter.format_message
    options = {
        "model": [(name, name) for name in list_values(facets.models, "model")],
        "algorithm": [(name, formatter.format_algorithm(name)) for name in list_values(facets.algorithms, "algorithm")],
        "stop_reason": [(reason, format_message(f"stop_reason.{reason}")) for reason in STOP_FILTERS],
        "status": [("in_use", format_message("web.runs.list.in_use"))]
        + [(status, format_message(f"approval.{status}")) for status in ("approved", "stale", "rejected", "none")],
    }
    metrics = [(name, _format_metric_name(name, formatter)) for name in list_values(facets.metrics, "metric")]
    return {name: [("", format_message("web.runs.list.any")), *items] for name, items in options.items()} | {
        "metric": [("", format_message("web.runs.list.no_metric")), *metrics]
    }

"""The first page, and the complete list of what awaits review."""

from collections import Counter
from functools import partial

from starlette.responses import Response

from ledger.web.context import PageContext
from ledger.web.routing import Router
lazy from ledger.documents.flag_summaries import explain_flag
lazy from ledger.documents.ledger_overview import LedgerOverview, build_ledger_overview
lazy from ledger.render.sections import flag_sections, governance_sections, monitoring_charts, overview_sections
lazy from ledger.schema.governance_entries import SEVERITIES

REVIEWS_PER_PAGE = 50

router = Router("overview")


def get_overview(page: PageContext) -> LedgerOverview:
    return page.get_cached("ledger_overview", lambda: build_ledger_overview(page.condensed_view))


def bind_status_formatters(page: PageContext) -> dict[str, object]:
    """Return the functions with which templates/model_status.html formats a status as the documents do."""
    functions = (
        explain_flag,
        flag_sections.format_flag_title,
        governance_sections.format_approval,
        monitoring_charts.format_limits,
        overview_sections.format_trend_point,
    )
    return {function.__name__: partial(function, formatter=page.formatter) for function in functions}


@router.get("/")
def show_overview(page: PageContext) -> Response:
    overview = get_overview(page)
    return page.render(
        "overview.html",
        overview=overview,
        severities=SEVERITIES[::-1],
        flag_counts=Counter(flag.severity for flag in overview.flags if not flag.waiver),
        finding_counts=Counter(finding.severity for finding in overview.findings),
        **bind_status_formatters(page),
    )


@router.get("/reviews", section="reviews")
def list_pending_reviews(page: PageContext) -> Response:
    reviews = get_overview(page).pending_reviews
    window = page.get_page_window(len(reviews), REVIEWS_PER_PAGE)
    return page.render("pending_reviews.html", reviews=reviews[window.start : window.stop], window=window)

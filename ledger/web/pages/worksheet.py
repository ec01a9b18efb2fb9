"""The row-by-row worksheet of a perceptron's training."""

from starlette.exceptions import HTTPException
from starlette.responses import Response

from ledger.errors import InputError, RuleError, UnavailableError
from ledger.web.context import PageContext
from ledger.web.query_fields import QueryFields
from ledger.web.routing import Router
lazy from ledger.actions.trace import MAX_WORKSHEET_CELLS
lazy from ledger.web.run_header import build_run_header

WORKSHEET_FORMATS = ("csv", "xlsx")
PAGE_SIZE = 100
MAX_WEIGHT_COLUMNS = 40

router = Router("runs")


@router.get("/runs/{run:int}/worksheet")
def show_worksheet(page: PageContext) -> Response:
    fields, header = QueryFields(page), build_run_header(page)
    worksheet = reason = None
    try:
        worksheet = page.ledger.worksheet(header.run, fields.get_text("epochs"))
    except InputError:
        fields.add_error("epochs", max_cells=MAX_WORKSHEET_CELLS)
    except (RuleError, UnavailableError) as error:
        reason = str(error)
    steps = worksheet.rows if worksheet else []
    if fields.get_text("corrections"):
        steps = [step for step in steps if step.error]
    window = page.get_page_window(len(steps), PAGE_SIZE)
    return page.render(
        "run_worksheet.html",
        fields.status_code,
        errors=fields.errors,
        header=header,
        worksheet=worksheet,
        reason=reason,
        steps=steps[window.start : window.stop],
        window=window,
        max_weights=MAX_WEIGHT_COLUMNS,
        formats=WORKSHEET_FORMATS,
    )


@router.get("/runs/{run:int}/worksheet.{suffix}")
def download_worksheet(page: PageContext) -> Response:
    if (suffix := page.path_params["suffix"]) not in WORKSHEET_FORMATS:
        raise HTTPException(404)
    worksheet = page.ledger.worksheet(page.path_params["run"], QueryFields(page).get_text("epochs"))
    return page.build_download(worksheet.to_bytes(f".{suffix}"), f"run-{worksheet.run}-worksheet.{suffix}")

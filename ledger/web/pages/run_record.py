"""A run's accountability record, and the files that can be downloaded from it."""

lazy import tempfile
lazy from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.responses import Response

from ledger.web.context import PageContext
from ledger.web.pages.run_list import describe_progress
from ledger.web.query_fields import QueryFields
from ledger.web.routing import Router
lazy from ledger.actions.attach import load_attachment
lazy from ledger.documents.run_index import build_live_run, is_live
lazy from ledger.render.pages import render_record_page
lazy from ledger.web.run_header import build_run_header

RECORD_FORMATS = ("pdf", "html", "md", "json")

router = Router("runs")


@router.get("/runs/{run:int}")
def show_record(page: PageContext) -> Response:
    fields, header = QueryFields(page), build_run_header(page)
    record = page.ledger.record(header.run, as_of=fields.parse_date("as_of"), lang=page.lang)
    run = page.view.state.get_run(header.run)
    return page.render(
        "run_record.html",
        fields.status_code,
        errors=fields.errors,
        header=header,
        record=record,
        blocks=render_record_page(record, page.lang).blocks,
        formats=RECORD_FORMATS,
        live_runs=[build_live_run(run)] if is_live(run) else [],
        describe_progress=describe_progress,
    )


@router.get("/runs/{run:int}/record.{suffix}")
def download_record(page: PageContext) -> Response:
    if (suffix := page.path_params["suffix"]) not in RECORD_FORMATS:
        raise HTTPException(404)
    record = page.ledger.record(page.path_params["run"], as_of=page.query.get("as_of") or None, lang=page.lang)
    return page.build_download(record.to_bytes(f".{suffix}"), f"run-{record.run}-record.{suffix}")


@router.post("/runs/{run:int}/bundle")
def download_bundle(page: PageContext) -> Response:
    """Return the run's bundle. It is an action, because it is signed with the actor's key, which it may publish."""
    number, with_data = page.path_params["run"], page.form.get("contents") == "with_data"
    file_name = f"run-{number}{'' if with_data else '-without-data'}.zip"
    with tempfile.TemporaryDirectory(prefix="trainledger-ui-") as directory:
        page.ledger.export(number, path := Path(directory, file_name), without_data=not with_data)
        return page.build_download(path.read_bytes(), file_name)


@router.get("/attachments/{attachment:int}")
def download_attachment(page: PageContext) -> Response:
    attachment, content = load_attachment(page.view, page.path_params["attachment"])
    return page.build_download(content, attachment.entry.body.file_name)

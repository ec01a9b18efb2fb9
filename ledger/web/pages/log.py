"""The log, and one entry as it is stored."""

from collections.abc import Sequence

from starlette.exceptions import HTTPException
from starlette.responses import Response
lazy import msgspec

from ledger.web.context import PageContext
from ledger.web.forms import parse_optional_int
from ledger.web.routing import Router
lazy from ledger.actions.list_entries import list_run_entries, read_numbered_entries, read_stored_entry
lazy from ledger.documents.log_entries import build_entry_list
lazy from ledger.tlog.merkle import hash_leaf

ENTRIES_PER_PAGE = 50
MAX_SHOWN_CHARACTERS = 50_000

router = Router("log")


@router.get("/log")
def show_log(page: PageContext) -> Response:
    if entry_number := parse_optional_int(page.query.get("entry", ""), "entry"):
        return page.redirect(f"/log/{entry_number}")
    state, run_number = page.view.state, parse_optional_int(page.query.get("run", ""), "run")
    numbers: Sequence[int] = range(page.view.checkpoint.size, 0, -1)
    if run_number:
        numbers = [entry.number for entry in reversed(list_run_entries(state, run_number))]
    window = page.get_page_window(len(numbers), ENTRIES_PER_PAGE)
    entries = read_numbered_entries(page.served.session, state, numbers[window.start : window.stop])
    return page.render(
        "log.html",
        run_number=run_number,
        window=window,
        entries=build_entry_list(entries, state.voids, page.lang).entries,
    )


@router.get("/log/{entry:int}")
def show_entry(page: PageContext) -> Response:
    if not 1 <= (number := page.path_params["entry"]) <= page.view.checkpoint.size:
        raise HTTPException(404)
    entry, data = read_stored_entry(page.served.session, number)
    if page.query.get("format") == "json":
        return page.build_download(data, f"entry-{number}.json")
    text = msgspec.json.format(data, indent=2).decode()
    return page.render(
        "log_entry.html",
        entry=entry,
        summary=build_entry_list([entry], page.view.state.voids, page.lang).entries[0],
        leaf_hash=hash_leaf(data).hex(),
        text=text[:MAX_SHOWN_CHARACTERS],
        is_truncated=len(text) > MAX_SHOWN_CHARACTERS,
    )

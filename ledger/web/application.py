"""The Starlette application: what happens between an admitted request and its handler."""

import inspect
import pkgutil
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from types import ModuleType
from urllib.parse import parse_qsl

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from ledger.core.logger import logger
from ledger.core.redaction import redact_secrets
from ledger.errors import EvidenceError, InputError, LedgerError, ReadOnlyError, StorageError
from ledger.web import pages
from ledger.web.context import PREFERENCES, PageContext
from ledger.web.forms import ErrorText, describe_error
from ledger.web.routing import Endpoint, Router
from ledger.web.security import CSRF_FIELD, Credentials, is_same_secret
from ledger.web.served_ledger import ServedLedger
lazy from ledger.audit.verified_view import VerifiedView
lazy from ledger.backends.model_loading import load_model
lazy from ledger.backends.stored_run import StoredRun
lazy from ledger.web.catalogs import WebFormatter
lazy from ledger.web.templating import get_environment

MAX_FORM_BYTES = 1 << 20
PRELOAD_LOG_SIZE = 50_000
# An InputError about one of these parameters means that the URL names something that does not exist.
_IDENTIFIER_PARAMETERS = ("run", "name", "entry", "finding", "attachment")
# The errors whose wording for a form also suits a value in the URL.
_URL_ERROR_CODES = ("unknown_run", "not_a_quarter", "not_an_integer", "not_a_date", "year_out_of_range")


def _iter_page_modules() -> Iterator[ModuleType]:
    return (import_module(module.name) for module in pkgutil.iter_modules(pages.__path__, f"{pages.__name__}."))


def iter_routers() -> Iterator[Router]:
    return (module.router for module in _iter_page_modules() if hasattr(module, "router"))


def preload_pages(_: ServedLedger, view: VerifiedView) -> None:
    """Resolve the lazy imports of the pages and compile their templates, if that adds little to the load time."""
    if view.checkpoint.size < PRELOAD_LOG_SIZE:
        return
    for module in _iter_page_modules():
        inspect.getmembers(module)
    for name in get_environment().list_templates():
        get_environment().get_template(name)
    for lang in PREFERENCES["lang"]:
        WebFormatter(lang).format_message("web.base.verified", time=view.now.isoformat())
        WebFormatter(lang).format_label("model")
    # Loading one deployed model of each algorithm imports its library, which would otherwise delay a page by seconds.
    deployed_runs = map(view.state.get_run, view.state.get_active_deployments(view.today))
    for run in {run.started.body.algorithm: run for run in deployed_runs}.values():
        with suppress(LedgerError):
            load_model(StoredRun(view, run.number))


def create_application(served: ServedLedger, credentials: Credentials, endpoints: list[Endpoint]) -> Starlette:
    """Return the application of `endpoints`. It must be wrapped in a `SecurityMiddleware` with `credentials`."""

    async def handle_request(endpoint: Endpoint, request: Request) -> Response:
        page = PageContext(request, served, credentials, endpoint.section)
        if endpoint.method == "POST":
            page.form = await _read_form(request)
        return await run_in_threadpool(_call_endpoint, endpoint, page)

    async def handle_http_error(request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        name = "not_found" if error.status_code in (404, 405) else "invalid"
        endpoint = Endpoint("GET", "", lambda page: page.render_error(error.status_code, name), "", False, True)
        return await handle_request(endpoint, request)

    async def get_job_status(request: Request) -> Response:
        job = served.jobs.find_by_id(request.path_params["id"])
        status = {"completed": job.completed, "total": job.total} if job else {}
        return JSONResponse(status | {"is_finished": job is None or job.is_finished})

    routes = [
        Mount("/static", StaticFiles(packages=[("ledger.web", "static")])),
        Route("/job-status/{id}", get_job_status),
        *(Route(endpoint.path, partial(handle_request, endpoint), methods=[endpoint.method]) for endpoint in endpoints),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: handle_http_error})


async def _read_form(request: Request) -> FormData:
    """Return the URL-encoded fields of `request`. No form uploads a file."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_FORM_BYTES:
            raise HTTPException(413)
    return FormData([*parse_qsl(body.decode(errors="replace"), keep_blank_values=True)])


def _call_endpoint(endpoint: Endpoint, page: PageContext) -> Response:
    with page.jobs.requests.count_request():
        try:
            return _store_preferences(page) or _reject_request(endpoint, page) or endpoint.handler(page)
        except EvidenceError as error:
            page.served.record_failure(error)
            page.current_view = None
            return _render_unavailable(page)
        except HTTPException as error:
            return page.render_error(error.status_code, "not_found" if error.status_code == 404 else "invalid")
        except LedgerError as error:
            is_translated = error.code in _URL_ERROR_CODES
            detail = describe_error(page, error) if is_translated else ErrorText(redact_secrets(str(error)), "en")
            return page.render_error(*_classify_error(error), detail)
        except Exception as error:
            logger.exception("%s %s failed: %r", endpoint.method, endpoint.path, error)
            return page.render_error(500, "internal")


def _store_preferences(page: PageContext) -> Response | None:
    """If the query of a GET request sets a preference, return a redirect that moves it into a cookie."""
    changes = {name: page.query[name] for name, values in PREFERENCES.items() if page.query.get(name) in values}
    if not changes or page.request.method != "GET":
        return None
    response = RedirectResponse(page.build_current_url(**dict.fromkeys(changes)), 303)
    for name, value in changes.items():
        page.credentials.set_cookie(response, name, value)
    return response


def _reject_request(endpoint: Endpoint, page: PageContext) -> Response | None:
    """Read the view into `page`, and return the response to a request that must not reach its handler, or None."""
    page.current_view = page.served.read_view()
    if endpoint.method == "POST" and not is_same_secret(page.credentials.csrf_token, str(page.form.get(CSRF_FIELD))):
        return page.render_error(403, "csrf")
    if endpoint.is_action and page.is_read_only:
        return page.render_error(403, "read_only")
    if endpoint.needs_view and page.current_view is None:
        return _render_unavailable(page)
    return None


def _render_unavailable(page: PageContext) -> Response:
    if page.served.has_failed:
        return page.render("failed.html", 200 if page.request.method == "GET" else 409)
    format_message = page.formatter.format_message
    return page.render_progress(
        page.served.verification_job, format_message("web.base.loading.title"), format_message("web.base.loading.text")
    )


def _classify_error(error: LedgerError) -> tuple[int, str]:
    """Return the HTTP status of `error`, and the name of its messages."""
    match error:
        case InputError():
            return (404, "not_found") if error.parameter in _IDENTIFIER_PARAMETERS else (400, "invalid")
        case ReadOnlyError():
            return 403, "read_only"
        case StorageError():
            return 503, "storage"
    return 409, "refused"

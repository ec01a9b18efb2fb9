"""The result of the server's latest verification, and the form that starts another."""

from starlette.responses import Response

from ledger.web.context import PageContext
from ledger.web.routing import Router
lazy from ledger.documents.common import build_checkpoint_info
lazy from ledger.documents.verification_summary import build_verification_summary
lazy from ledger.render.sections.integrity_sections import build_checkpoint_list

router = Router("verification")


@router.get("/verification", needs_view=False)
def show_verification(page: PageContext) -> Response:
    """Progress is shown only for the query's `job`, because a log that keeps growing is always being verified."""
    live_view, job = page.served.live_view, page.served.verification_job
    verification, format_message = live_view.verification, page.formatter.format_message
    is_loading = page.current_view is None and not page.served.has_failed
    if verification is None or is_loading or (page.query.get("job") == job.id and not job.is_finished):
        return page.render_progress(
            job, format_message("web.base.loading.title"), format_message("web.verification.progress")
        )
    view = page.current_view
    return page.render(
        "verification.html",
        verification=build_verification_summary(verification),
        verified_at=live_view.verified_at,
        checkpoint=view and build_checkpoint_list(build_checkpoint_info(view.checkpoint), page.formatter),
    )


@router.post("/verification", needs_view=False)
def start_verification(page: PageContext) -> Response:
    """This needs no submission key: it records nothing, and joins a verification that is in progress."""
    return page.redirect("/verification", job=page.served.start_verification().id)

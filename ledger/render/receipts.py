"""The confirmation that a command prints, with the next step. Receipts are in English only."""

from ledger.core.decimals import format_decimal
from ledger.render.block_formatter import SEVERITY_TONES, BlockFormatter, Blocks
from ledger.render.blocks import Bullets, Grid, KeyValueList, Paragraph, Text
from ledger.render.english import build_hint, format_entry_count, format_quantity, format_runs
from ledger.state.use import is_unapproved
lazy from ledger.documents.flag_summaries import FlagSummary
lazy from ledger.documents.governance_summaries import (
    DeploymentOutcome,
    FindingAmendmentOutcome,
    FindingClosure,
    PolicyStatus,
    ReviewOutcome,
    WaiverOutcome,
)
lazy from ledger.documents.model_inventory import FindingOpening, FindingSummary, Registration, Retirement
lazy from ledger.documents.operation_summaries import (
    CopySummary,
    ErasureSummary,
    ExportSummary,
    InitSummary,
    RestoreSummary,
    ScoreSummary,
    SignedCheckpoint,
    UpgradeSummary,
)
lazy from ledger.documents.verification_summary import BundleVerification, LedgerVerification
lazy from ledger.render.sections.batch_sections import get_status_tone, render_batch_table
lazy from ledger.render.sections.governance_sections import describe_scheduled_shifts
lazy from ledger.render.timestamp_receipts import describe_recorded_token, render_token_checks

_BUNDLE_HINTS = frozendict(
    {
        "stored": "`trainledger verify FILE` and `trainledger reproduce FILE` need no ledger.",
        "table": "`trainledger verify FILE` and `trainledger reproduce FILE --data TABLE` need no ledger.",
        "arrays": "`trainledger verify FILE` needs no ledger. To replay the run, pass data=(X, y) in Python.",
        None: "`trainledger verify FILE` needs no ledger. The run cannot be replayed, and its record says why.",
    }
)


def render_init(summary: InitSummary) -> Blocks:
    yield Paragraph(f'Created "{summary.name}" at {summary.ledger}.')
    yield KeyValueList(
        [("Time zone", summary.timezone), ("Fiscal year starts in month", str(summary.fiscal_year_start))]
    )
    yield build_hint("Next: trainledger train DATA --label COLUMN")


def render_score(summary: ScoreSummary) -> Blocks:
    cases = format_quantity(summary.rows, "case")
    if summary.threshold is None:
        outcome = f"scored {cases}. The predictions"
    else:
        outcome = (
            f"predicted {summary.flagged:,} of {cases} positive at the threshold {format_decimal(summary.threshold)}. "
            f"The {'results' if summary.status == 'trial' else 'decisions'}"
        )
    if summary.declared:
        decisions = format_quantity(summary.rows, "decision")
        yield Paragraph(
            f"Recorded {decisions} that another system made with run {summary.run}, as entry {summary.entry}. "
            f"They are in {summary.file}."
        )
        yield from render_batch_table(summary.declared, BlockFormatter())
        if summary.disagreement_count:
            yield build_hint(f'In {summary.file}, the column "disagrees" is 1 for each of those.')
        if is_unapproved(summary.status):
            yield Paragraph("This raises scored_unapproved.", get_status_tone(summary.status))
    else:
        yield Paragraph(f"Run {summary.run} {outcome} are in {summary.file}, and the batch is entry {summary.entry}.")
    if summary.status != "approved" and not summary.declared:
        status = BlockFormatter().format_message(f"batch.status.{summary.status}")
        advice = " This raises scored_unapproved. Pass --trial if a batch decides nothing."
        yield Paragraph(status + ("" if summary.status == "trial" else advice), get_status_tone(summary.status))
    for unseen in summary.unseen:
        yield Paragraph(
            f'Column "{unseen.column}": {format_quantity(unseen.categories, "category", "categories")} not seen in '
            f"training, in {format_quantity(unseen.rows, 'row')}. An unseen category counts as none of the known ones.",
            "medium",
        )
    if summary.scale in ("sum", "decision_value"):
        yield build_hint("These scores are not probabilities.")
    if summary.status != "trial":
        yield build_hint("`trainledger explain ID` explains the decision on one case.")


def render_verification(verification: LedgerVerification) -> Blocks:
    is_bundle = isinstance(verification, BundleVerification)
    subject = f"The bundle of run {verification.run}" if isinstance(verification, BundleVerification) else "The ledger"
    if verification.ok:
        counts = f"{format_entry_count(verification.entries)} and {format_quantity(verification.blobs, 'blob')}"
        yield Paragraph(f"{subject} verifies: {counts}, with no problem.", "good")
    else:
        problems = verification.problems
        yield Paragraph(f"{subject} does not verify: {format_quantity(len(problems), 'problem')}.", "critical")
        yield Grid(["Problem", "Detail"], [(problem.code, problem.message) for problem in problems], "ll")
    notes = [
        f"{format_entry_count(anchor.size)} anchored by {anchor.source}"
        + (f", signed by {anchor.signed_by}." if anchor.signed_by else ".")
        for anchor in verification.anchors
    ]
    if notes := notes + [note.message for note in verification.notes]:
        yield Bullets(notes)
    yield from render_token_checks(verification.timestamps or [])
    if checkpoint := verification.checkpoint:
        yield KeyValueList([("Size", str(checkpoint.size)), ("Root", Text(checkpoint.root, is_monospace=True))])
    # A bundle's first anchor is its own checkpoint, which is not independent evidence.
    if verification.ok and len(verification.anchors) <= int(is_bundle):
        yield build_hint(
            "A log that was rebuilt entirely would verify too. To rule that out, run "
            "`trainledger verify --against FILE` with a checkpoint that you kept."
        )


def render_checkpoint(checkpoint: SignedCheckpoint) -> Blocks:
    yield Paragraph(f"Signed a checkpoint of {format_entry_count(checkpoint.size)} as {checkpoint.by}.")
    yield KeyValueList(
        [("Root", Text(checkpoint.root, is_monospace=True)), ("Key", Text(checkpoint.key, is_monospace=True))]
    )
    if checkpoint.timestamp:
        yield Paragraph(describe_recorded_token(checkpoint.timestamp))
    if checkpoint.file:
        yield build_hint(
            f"Have someone else keep {checkpoint.file}. They check it with: trainledger verify --against FILE"
        )


def render_export(summary: ExportSummary) -> Blocks:
    if not summary.with_data:
        contents = "without data rows or category names"
    elif summary.has_rows:
        contents = "with the data rows that were not erased" if summary.has_erased_rows else "with its data rows"
    else:
        contents = f"without data rows, because {'they were erased' if summary.has_erased_rows else 'none is stored'}"
    yield Paragraph(
        f"Wrote run {summary.run} to {summary.file}, {contents}, signed by {summary.by} at size {summary.size}."
    )
    yield build_hint(_BUNDLE_HINTS[summary.replay_input])


def render_erasure_plan(summary: ErasureSummary) -> Blocks:
    contents = "outcomes and stored model" if summary.with_model else "outcomes"
    yield Paragraph(
        f"This permanently erases the training, test and scored rows of run {summary.run}, with its {contents}.", "high"
    )
    yield from _render_affected_runs(summary)


def render_erasure(summary: ErasureSummary) -> Blocks:
    if summary.blobs:
        contents = "rows and model" if summary.with_model else "rows"
        retained = "Its entries remain, with the metrics and any weights in them"
        if not summary.with_model:
            retained += ", and so do any category names and medians"
        blob_count = format_quantity(summary.blobs, "blob")
        yield Paragraph(f"Erased the stored {contents} of run {summary.run} ({blob_count}). {retained}.")
    else:
        yield Paragraph(f"Run {summary.run} was already erased. The ledger's storage was purged of its rows again.")
    yield from _render_affected_runs(summary)
    yield build_hint("Backups, copies and bundles made earlier may still hold the rows.")


def _render_affected_runs(summary: ErasureSummary) -> Blocks:
    notes = []
    if summary.shared_with:
        notes.append(f"The same stored rows are also erased from {format_runs(summary.shared_with)}.")
    if summary.losing_model:
        notes.append(f"The model is erased too, so no case can be scored with {format_runs(summary.losing_model)}.")
    if summary.same_file:
        notes.append(
            f"Other rows from the same source file stay with {format_runs(summary.same_file)}. Erase those as well."
        )
    notes += (
        f"Attachment {number} stays, and may hold these rows. `trainledger attachment erase {number}` deletes it."
        for number in summary.attachments
    )
    notes += (
        f"The backup {path} may still hold these rows. Delete it when it is no longer needed."
        for path in summary.backups
    )
    if notes:
        yield Bullets(notes)


def render_copy(summary: CopySummary) -> Blocks:
    yield Paragraph(f"Copied {format_entry_count(summary.entries)} to {summary.target}, and verified the copy.")
    yield KeyValueList([("Root", Text(summary.root, is_monospace=True))])


def render_restore(summary: RestoreSummary) -> Blocks:
    yield Paragraph(f"Recorded that this ledger replaces one of {summary.size} entries. The next report shows it.")


def render_upgrade(summary: UpgradeSummary) -> Blocks:
    if summary.from_ == summary.to:
        yield Paragraph(f"The ledger has the current format, {summary.to}. Nothing was changed.")
    else:
        yield Paragraph(f"Migrated from {summary.from_} to {summary.to}. The root is unchanged.")
    if summary.backup:
        yield build_hint(f"The ledger as it was is in {summary.backup}.")


def render_registration(registration: Registration) -> Blocks:
    yield Paragraph(
        f'Registered "{registration.model}", owned by {registration.owner}. Train its runs with this model name.'
    )


def render_review(review: ReviewOutcome) -> Blocks:
    decision = "Approved" if review.approved else "Rejected"
    threshold = "" if review.threshold is None else f" at the threshold {format_decimal(review.threshold)}"
    yield Paragraph(f"{decision} run {review.run}{threshold}, signed by {review.by}.")
    if review.attachments:
        yield Paragraph(f"The review binds {format_quantity(len(review.attachments), 'attachment')}.")
    for shift in review.adopted_shifts:
        yield Paragraph(
            f"Adopted the shift that {shift.by} proposed in entry {shift.proposal}: from "
            f"{format_decimal(shift.previous)} to {format_decimal(shift.threshold)}, with effect from "
            f"{shift.effective_on}."
        )
    if review.scheduled_shifts:
        yield Paragraph(describe_scheduled_shifts(review, BlockFormatter()), "medium")
        yield build_hint("`trainledger void ENTRY --reason TEXT` cancels a shift that has not taken effect.")
    for shift in review.proposed_shifts:
        yield Paragraph(BlockFormatter().format_message("shift.pending", shift), "medium")
    yield from _render_open_findings(review.findings)
    if review.flags:
        yield Bullets([_format_flag(flag) for flag in review.flags])
    if review.approved and not review.in_use:
        yield build_hint(f"Next: trainledger deploy {review.run}")


def _render_open_findings(findings: list[FindingSummary]) -> Blocks:
    if findings:
        yield Bullets(
            [
                Text(
                    f"Open finding {finding.finding} ({finding.severity}), for {finding.owner}, "
                    f"due on {finding.due_on}: {finding.title}",
                    SEVERITY_TONES[finding.severity],
                )
                for finding in findings
            ]
        )


def _format_flag(flag: FlagSummary) -> Text:
    status = f"{flag.severity}, waived" if flag.waiver else flag.severity
    return Text(f"{flag.code} ({status}): {flag.message}", SEVERITY_TONES[flag.severity])


def render_deployment(deployment: DeploymentOutcome) -> Blocks:
    yield Paragraph(f'Run {deployment.run} is in use as "{deployment.model}" from {deployment.effective_on}.')
    if deployment.approval is None:
        yield Paragraph(
            "This is recorded as use without approval, and raises a flag until a review approves it.", "high"
        )
    yield from _render_open_findings(deployment.findings)


def render_retirement(retirement: Retirement) -> Blocks:
    yield Paragraph(f'"{retirement.model}" is out of use from {retirement.effective_on}.')


def render_finding_opening(opening: FindingOpening) -> Blocks:
    yield Paragraph(
        f"Opened finding {opening.finding} ({opening.severity}) for {opening.owner}, due on {opening.due_on}."
    )


def render_finding_amendment(amendment: FindingAmendmentOutcome) -> Blocks:
    yield Paragraph(
        f"Amended finding {amendment.finding}: {amendment.severity}, for {amendment.owner}, due on {amendment.due_on}."
    )
    yield from _render_shared_account(amendment)


def render_finding_closure(closure: FindingClosure) -> Blocks:
    yield Paragraph(f"Closed finding {closure.finding}.")
    yield from _render_shared_account(closure)


def _render_shared_account(closure: FindingClosure) -> Blocks:
    if closure.shares_account:
        yield Paragraph(
            "This raises approver_shares_account: the finding's owner, or someone who trained or shifted its run, "
            "used this OS account and host. An independent reviewer clears it by closing the finding from their own.",
            "high",
        )


def render_waiver(waiver: WaiverOutcome) -> Blocks:
    if any(flag.code == waiver.code for flag in waiver.flags):
        yield Paragraph(
            f"Recorded a waiver of {waiver.code}, which lapses after {waiver.expires_on}. It does not apply to the "
            f"{waiver.code} flags below, in which your name or your OS account is involved."
        )
    else:
        yield Paragraph(
            f"{waiver.code} is waived up to {waiver.expires_on}, and the waiver lapses after that day. "
            "The flag stays visible, with your reason."
        )
    if waiver.expires_on != waiver.requested_expires_on:
        yield Paragraph(f"The policy's max_waiver_days capped the requested expiry, {waiver.requested_expires_on}.")
    for flag in waiver.flags:
        yield Paragraph(_format_flag(flag).text, SEVERITY_TONES[flag.severity])


def render_policy(status: PolicyStatus) -> Blocks:
    yield KeyValueList([(name, str(value)) for name, value in status.policy.to_dict().items()])
    if status.changed:
        yield build_hint(f"Recorded as entry {status.changed.entry}.")
    else:
        yield build_hint("`trainledger policy --set NAME=VALUE --reason TEXT` changes a limit.")

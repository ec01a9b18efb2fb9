"""Audit flags with their evidence, their message and their remedy."""

from collections.abc import Mapping
from copy import replace
from decimal import Decimal
from typing import Any, NamedTuple, cast

from ledger.audit.verified_view import VerifiedView
from ledger.documents.common import LedgerInfo, Stamp, build_ledger_info, convert_entry
from ledger.documents.json_struct import (
    IsoDate,
    IsoTimestamp,
    JsonMap,
    JsonStruct,
    JsonValue,
    convert_stored,
    to_iso_timestamp,
    to_json_value,
)
from ledger.documents.messages import PERCENT_METRICS, MessageFormatter
from ledger.documents.verification_summary import ProblemInfo
from ledger.schema.entry import Entry
from ledger.schema.governance_entries import FlagWaived, Severity
from ledger.state.attachments import list_attachments
from ledger.state.ledger_state import LedgerState
lazy from ledger.audit.flags.collection import Flag, collect_flags
lazy from ledger.audit.flags.context import FlagContext
lazy from ledger.audit.flags.rules import FLAG_RULES
lazy from ledger.audit.flags.waivers import get_expiry

# Evidence that only some matches of a rule have. The catalog selects its alternative by what is present.
_OPTIONAL_EVIDENCE = frozendict.fromkeys(
    (
        "action",
        "is_stale",
        "rejected_on",
        "stale_on",
        "has_erased_rows",
        "is_void",
        "later_rows",
        "action_entry",
        "waived_code",
        "limit",
        "model",
        "rows",
        "is_subject",
        "rse",
        "accuracy",
        "baseline",
        "threshold",
        "threshold_in_force",
        "database_role",
        "period",
        "loosened_in",
    )
)


class Waiver(Stamp, frozen=True, kw_only=True):
    """It applies up to and including `expires_on`."""

    code: str
    reason: str
    expires_on: IsoDate
    run: int | None


class FlagSummary(JsonStruct, frozen=True, kw_only=True):
    """`entry` raised the flag. `evidence` has JSON values, whose keys depend on `code`. The texts are in English."""

    code: str
    severity: Severity
    run: int | None
    model: str | None
    entry: int | None
    evidence: JsonMap[JsonValue]
    waiver: Waiver | None
    message: str
    remedy: str
    invalid_waiver: Waiver | None = None  # By someone who is involved in the flag. It has no effect.


class Check(JsonStruct, frozen=True, kw_only=True):
    """Today's flags. `withheld` is true if the entries failed verification, so that no other flag can be evaluated."""

    flags: list[FlagSummary]
    as_of: IsoTimestamp
    ledger: LedgerInfo
    withheld: bool
    problems: list[ProblemInfo]


class FlagExplanation(NamedTuple):
    message: str
    remedy: str


def explain_flag(
    formatter: MessageFormatter, code: str, run_number: int | None, evidence: JsonMap[JsonValue]
) -> FlagExplanation:
    """Return the message and the remedy of the flag `code` in the language of `formatter`."""
    values = {
        **_OPTIONAL_EVIDENCE,
        **dict(evidence.iter_items()),
        "run": run_number,
        "is_model_attachment": code == "data_erased" and run_number is None,
        "is_tier": evidence.get("limit") == "tier",
        "is_limitations": evidence.get("limit") == "limitations",
        "is_limits": evidence.get("limit") == "limits",
        "in_units": evidence.get("rate") == "mae",
    }
    if code == "performance_breach":
        values |= _format_breach(formatter, values)
    message = formatter.format_message(f"flag.{code}.message", **values)
    if code == "group_disparity":
        message = f"{message} {formatter.format_message('groups.flag_threshold', **values)}".rstrip()
    message = f"{message} {formatter.format_message('flags.not_cleared', **values)}".rstrip()
    return FlagExplanation(message, formatter.format_message(f"flag.{code}.remedy", **values))


def _format_breach(formatter: MessageFormatter, evidence: Mapping[str, Any]) -> dict[str, str]:
    """Return the value and the limit in the `evidence` of a breach, as the report's first page shows them."""
    metric, value = evidence["metric"], evidence["value"]
    return {
        "value_text": formatter.format_percent(value) if metric in PERCENT_METRICS else formatter.format_float(value),
        "bound": formatter.format_bound(metric, evidence["operator"], Decimal(evidence["limit"])),
    }


def _build_waiver(state: LedgerState, waiver: Entry[FlagWaived] | None) -> Waiver | None:
    """Return `waiver` with the expiry that the policy allows."""
    if waiver is None:
        return None
    return replace(convert_entry(waiver, Waiver), expires_on=get_expiry(state, waiver).isoformat())


def find_flag_model(state: LedgerState, flag: Flag) -> str | None:
    """Return the name of the model that `flag` is about, or None if it is about the whole ledger."""
    if run := state.runs.get(flag.run or 0):
        return run.started.body.model
    cause = state.find_entry(flag.cause or 0)
    if cause and flag.code == "data_erased":
        return next((item.model for item in list_attachments(state) if item.erasure is cause), None)
    finding = state.findings.get(getattr(cause and cause.body, "finding", 0))
    return finding.opened.body.model if finding else cast("str | None", flag.details.get("model"))


def build_flag_summary(state: LedgerState, flag: Flag) -> FlagSummary:
    evidence = JsonMap(to_json_value(flag.details))
    explanation = explain_flag(MessageFormatter(), flag.code, flag.run, evidence)
    return FlagSummary(
        code=flag.code,
        severity=flag.severity,
        run=flag.run,
        model=find_flag_model(state, flag),
        entry=flag.cause,
        evidence=evidence,
        waiver=_build_waiver(state, flag.waiver),
        invalid_waiver=_build_waiver(state, flag.invalid_waiver),
        message=explanation.message,
        remedy=explanation.remedy,
    )


def is_log_untrusted(view: VerifiedView) -> bool:
    """Return whether the entries of `view` failed verification, so that nothing may be derived from them."""
    return view.verification is not None and not view.verification.log_intact


def collect_cautions(view: VerifiedView, run_number: int, open_flags: list[Flag]) -> list[Flag]:
    """Return the flags beyond `open_flags` that run `run_number` would raise under review."""
    context = FlagContext(view.state, view.today, view.count_runs_on_test_set, view.verification)
    if any(run.number == run_number for run in context.monitored_runs):
        return []
    codes = [code for code, rule in FLAG_RULES.items() if rule.reads_monitored_runs]
    review_flags = collect_flags(replace(context, extra_monitored_run=run_number), codes)
    return [flag for flag in review_flags if flag.run == run_number and flag not in open_flags]


def collect_open_flags(view: VerifiedView) -> list[Flag]:
    """Return today's flags.

    If the log is untrusted, the only flag is `integrity_failed`, whose rule reads no entry.
    """
    context = FlagContext(view.state, view.today, view.count_runs_on_test_set, view.verification)
    if not is_log_untrusted(view):
        return collect_flags(context)
    rule = FLAG_RULES["integrity_failed"]
    return [Flag("integrity_failed", rule.severity, None, None, match.details, None) for match in rule.check(context)]


def build_check(view: VerifiedView) -> Check:
    return Check(
        flags=[build_flag_summary(view.state, flag) for flag in collect_open_flags(view)],
        as_of=to_iso_timestamp(view.now),
        ledger=build_ledger_info(view.state),
        withheld=is_log_untrusted(view),
        problems=convert_stored(view.verification.problems, list[ProblemInfo]) if view.verification else [],
    )

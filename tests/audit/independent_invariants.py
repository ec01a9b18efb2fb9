"""The sections "Invariants", "Segments", "Roles" and "Names" of docs/format.md, with no code from the product.

Each `check_*` function takes a decoded entry and the list `log` of those before it, and raises AssertionError.
"""

import unicodedata
from datetime import datetime
from decimal import Decimal
from hashlib import sha256
from itertools import pairwise
from zoneinfo import ZoneInfo

MODEL_KINDS = {
    *("threshold_shifted", "shift_proposed", "evaluated", "diagnosed", "scored", "decided", "outcomes", "monitored"),
    "reviewed",
}
RUN_KINDS = {*MODEL_KINDS, "run_started", "run_stopped", "replayed"}
ANY_SCOPE_KINDS = {"erased", "voided", "attached"}
LEDGER_KINDS = {
    *("ledger_created", "key_published", "ledger_restored", "model_registered", "deployed", "retired", "waived"),
    *("finding_opened", "finding_amended", "finding_closed", "subject_erased", "policy_set", "role_granted"),
    *("role_revoked", "report_issued", "timestamped"),
}
UNSIGNED_KINDS = {
    *("ledger_created", "run_started", "run_stopped", "replayed", "evaluated", "diagnosed", "scored", "decided"),
    *("outcomes", "monitored"),
}
VOIDABLE_KINDS = {"evaluated", "outcomes", "waived", "attached", "threshold_shifted", "deployed", "retired"}
REQUIRED_ROLES = {
    **dict.fromkeys(("reviewed", "waived", "finding_closed", "finding_amended", "voided"), "validator"),
    **dict.fromkeys(("policy_set", "role_granted", "role_revoked"), "admin"),
}
LOOKALIKES = str.maketrans("АВЕКМНОРСТУХІЈЅΑΒΕΖΗΙΚΜΝΟΡΤΥΧØŁĐ", "ABEKMHOPCTYXIJSABEZHIKMNOPTYXOLD", "\u115f\u1160")


def normalize_actor(name):
    folded = unicodedata.normalize("NFC", name).replace("İ", "i").replace("ı", "i").casefold().replace("i\u0307", "i")
    return " ".join(folded.split())


def normalize_person(name):
    visible = "".join(c for c in unicodedata.normalize("NFKD", name) if unicodedata.category(c) not in ("Mn", "Cf"))
    latin = normalize_actor(normalize_actor(visible).upper().translate(LOOKALIKES))
    return "".join(c for c in latin if unicodedata.category(c)[0] in "LN") or normalize_actor(name)


def select_entries(log, kind, run=None):
    """Return the entries of `kind` that are not voided, and that belong to `run` unless it is None."""
    voided_numbers = {entry["body"]["target"] for entry in log if entry["body"]["kind"] == "voided"}
    return [
        entry
        for entry in log
        if entry["body"]["kind"] == kind and run in (None, entry["run"]) and entry["number"] not in voided_numbers
    ]


def select_bodies(log, kind, run=None):
    return [entry["body"] for entry in select_entries(log, kind, run)]


def select_numbers(log, kind, run):
    return {entry["number"] for entry in select_entries(log, kind, run)}


def to_local_date(timestamp, log):
    return datetime.fromisoformat(timestamp).astimezone(ZoneInfo(log[0]["body"]["timezone"])).date().isoformat()


def has_threshold(log, run):
    bodies = select_bodies(log, "run_started", run) + select_bodies(log, "run_stopped", run)
    tasks = {body["observed_model"]["task"] for body in bodies if "observed_model" in body}
    return any("threshold" in body for body in bodies) and tasks <= {"binary"}


def get_pending_proposals(log, run):
    adopted_numbers = {entry["body"].get("proposal") for entry in log if entry["body"]["kind"] == "threshold_shifted"}
    proposals = select_entries(log, "shift_proposed", run)
    return {entry["number"]: entry for entry in proposals if entry["number"] not in adopted_numbers}


def list_authors(log, run):
    entries = [*select_entries(log, "run_started", run), *select_entries(log, "threshold_shifted", run)]
    return [entry["body"].get("proposed_by", entry["actor"]) for entry in entries] + [
        proposal["actor"] for proposal in get_pending_proposals(log, run).values()
    ]


def list_replacements(erasure):
    """Return the run and the blob of each replacement in a subject erasure."""
    runs = {f"{change['entry']}.{change['role']}": change["run"] for change in erasure["body"]["changes"]}
    assert erasure.get("blobs", {}).keys() <= runs.keys(), "a blob replaces none"
    return [(runs[role], blob) for role, blob in erasure.get("blobs", {}).items()]


def list_stored_blobs(entry):
    """Return the run and the blob of each one that `entry` stores."""
    if entry["body"]["kind"] == "subject_erased":
        return list_replacements(entry)
    return [(entry["run"], blob) for blob in entry.get("blobs", {}).values()]


def get_erasable_names(log, run):
    blobs = [blob for entry in log for owner, blob in list_stored_blobs(entry) if owner == run]
    permanent_names = set() if run else {blob["sha256"] for blob in blobs if blob["holds"] != "attachment"}
    return {blob["sha256"] for blob in blobs if blob["holds"] != "figures"} - permanent_names


def check_invariants(entry, log, *, is_complete_log):
    """`is_complete_log` is False for a bundle."""
    body, run, kind = entry["body"], entry["run"], entry["body"]["kind"]
    started_runs = [start["run"] for start in select_entries(log, "run_started")]
    assert entry["version"] in (1, 2)
    assert all(earlier["version"] <= entry["version"] for earlier in log), "the version is lower than an earlier one"
    assert (entry["number"] == 1) == (kind == "ledger_created")
    assert kind in ANY_SCOPE_KINDS | (RUN_KINDS if run else LEDGER_KINDS), "the kind is unknown, or has the wrong run"
    assert not run or (run in started_runs) != (kind == "run_started"), "the run does not begin with its one start"
    if kind in MODEL_KINDS:
        assert any(stop.get("has_model") for stop in select_bodies(log, "run_stopped", run)[-1:]), "there is no model"
    if kind in ("monitored", "report_issued", "timestamped"):
        assert 1 <= body["size"] < entry["number"]
    blobs = entry.get("blobs", {})
    match kind:
        case "ledger_created":
            assert ZoneInfo(body["timezone"])
            assert 1 <= body["fiscal_year_start"] <= 12
        case "run_started":
            assert not is_complete_log or run == len(started_runs) + 1
        case "run_stopped":
            check_stop(entry, log)
        case "threshold_shifted" | "shift_proposed":
            check_shift(entry, log)
        case "scored" | "decided":
            check_decisions(entry, log)
        case "reviewed":
            check_review(entry, log)
        case "deployed" if is_complete_log or body["run"] in started_runs:
            assert body["run"] in started_runs
            check_deployment(entry, log)
        case "finding_opened" | "finding_amended" | "finding_closed":
            is_known = any(opened["finding"] == body["finding"] for opened in select_bodies(log, "finding_opened"))
            assert is_known != (kind == "finding_opened"), "the finding is not opened exactly once"
        case "outcomes":
            assert "table" in blobs
            keys = ("matched_count", "unmatched_count", "repeated_count")
            assert sum(body.get(key, 0) for key in keys) == body["data"]["rows"]
        case "monitored":
            results = [result for result in body["results"] if "performance" in result]
            assert all(1 <= result["performance"]["outcome_count"] <= result["decision_count"] for result in results)
        case "report_issued" | "timestamped":
            assert ("report" if kind == "report_issued" else "token") in blobs
        case "erased":
            assert set(body["digests"]) <= get_erasable_names(log, run), "a blob is not erasable"
        case "subject_erased":
            check_subject_erasure(entry, log, None if is_complete_log else started_runs)
        case "attached":
            assert {role: blob["holds"] for role, blob in blobs.items()} == {"attachment": "attachment"}
            assert ("model" in body) != bool(run)
            attachment_count = sum(earlier["body"]["kind"] == "attached" for earlier in log)
            assert not is_complete_log or body["attachment"] == attachment_count + 1
        case "voided":
            check_void(entry, log)


def check_stop(entry, log):
    for stop in select_bodies(log, "run_stopped", entry["run"]):
        is_unfinished = stop.get("imported", {}).get("status") in ("RUNNING", "SCHEDULED") and "has_model" not in stop
        assert is_unfinished or stop["ending"]["reason"] == "abandoned", "the run stops twice"
    if "threshold" in entry["body"]:
        assert Decimal(entry["body"]["threshold"]).is_finite()
        assert not has_threshold(log, entry["run"])


def check_shift(entry, log):
    body = entry["body"]
    assert body["reason"].strip(), "the shift has no reason"
    assert has_threshold(log, entry["run"])
    assert all(Decimal(body[key]).is_finite() for key in ("threshold", "previous"))
    if body.keys() & {"proposal", "proposed_by"}:
        proposal = get_pending_proposals(log, entry["run"]).get(body.get("proposal"))
        assert proposal, "the proposal is not pending"
        assert body.get("proposed_by") == proposal["actor"]
        assert Decimal(body["threshold"]) == Decimal(proposal["body"]["threshold"])
        assert body["effective_on"] == max(to_local_date(entry["at"], log), proposal["body"].get("not_before", ""))


def check_decisions(entry, log):
    body = entry["body"]
    assert ("threshold" in body) == ("flagged" in body) == has_threshold(log, entry["run"])
    if body["kind"] == "decided":
        assert body["day"] == to_local_date(entry["at"], log)
        assert not Decimal(body.get("threshold", 0)).is_nan()
    if "declared" in body:
        periods = body["declared"]["periods"]
        assert sum(period["rows"] for period in periods) == body["data"]["rows"]
        assert sum(period.get("flagged", 0) for period in periods) == body.get("flagged", 0)
        times = [datetime.fromisoformat(period["since"]) for period in periods]
        assert all(earlier < later for earlier, later in pairwise(times))
        assert times[-1] <= datetime.fromisoformat(entry["at"])
        for period in periods:
            assert period["rows"] >= 1
            assert (period["day"], "threshold" in period) == (to_local_date(period["since"], log), "threshold" in body)


def check_review(entry, log):
    body, run = entry["body"], entry["run"]
    assert set(body.get("shifts", ())) <= select_numbers(log, "threshold_shifted", run)
    attachment_numbers = select_numbers(log, "attached", run) | select_numbers(log, "attached", 0)
    assert set(body.get("attachments", ())) <= attachment_numbers
    [start] = select_bodies(log, "run_started", run)
    authors = filter(None, [*list_authors(log, run), start.get("imported", {}).get("user")])
    if body["approved"]:
        assert normalize_person(entry["actor"]) not in map(normalize_person, authors), "an author approves the run"


def check_deployment(entry, log):
    body = entry["body"]
    if "approval" not in body:
        assert body.get("reason"), "the deployment has neither an approval nor a reason"
        return
    reviews = select_entries(log, "reviewed", body["run"])[-1:]
    approvals = [review["number"] for review in reviews if review["body"]["approved"]]
    assert approvals == [body["approval"]], "the approval is not the latest review"
    assert select_numbers(log, "threshold_shifted", body["run"]) <= set(reviews[0]["body"].get("shifts", ()))


def check_subject_erasure(entry, log, known_runs):
    """`known_runs` are the runs whose changes can be checked, or None for all."""
    assert entry["body"]["changes"]
    assert all(blob["holds"] in ("rows", "model") for _, blob in list_replacements(entry))
    for change in entry["body"]["changes"]:
        if "sha256" not in change:
            assert change["role"] == "row_index"
            assert f"{change['entry']}.row_index" in entry["blobs"]
        elif known_runs is None or change["run"] in known_runs:
            assert change["sha256"] in get_erasable_names(log, change["run"]), "a blob is not erasable"


def check_void(entry, log):
    body, run = entry["body"], entry["run"]
    targets = {target["number"]: target for kind in VOIDABLE_KINDS for target in select_entries(log, kind, run)}
    target = (targets | get_pending_proposals(log, run)).get(body["target"])
    assert target, "the target cannot be voided"
    assert body["reason"].strip()
    assert (body["target_kind"], body["target_actor"]) == (target["body"]["kind"], target["actor"])
    assert target["body"].get("effective_on", "9999") > to_local_date(entry["at"], log), "the target has taken effect"
    assert all(earlier["body"].get("shift") != body["target"] for earlier in log), "the target has taken effect"
    references = select_bodies(log, "finding_opened") + select_bodies(log, "deployed")
    is_watched = any(reference.get("run") == run for reference in references) or any(
        review["approved"] for review in select_bodies(log, "reviewed", run)
    )
    if is_watched and body["target_kind"] in ("evaluated", "outcomes"):
        names = [target["actor"], *list_authors(log, run)]
        assert normalize_person(entry["actor"]) not in map(normalize_person, names), "the void is not independent"


def check_segment(entry, log):
    body, blob = entry["body"], entry["blobs"]["cases"]
    assert (len(entry["blobs"]), blob["holds"]) == (1, "rows")
    assert 0 <= body.get("flagged", 0) <= body["rows"] >= 1
    decisions = [*select_entries(log, "decided", entry["run"]), entry]
    start = max(index for index, other in enumerate(decisions) if other["body"]["total_rows"] == other["body"]["rows"])
    segment = decisions[start:]
    assert body.get("previous_segment", 0) == (decisions[start - 1]["number"] if start else 0)
    assert all(other["body"]["kind"] == "decided" for other in log[segment[0]["number"] :])
    chain, authors = b"", {}
    for member in segment:
        chain = sha256(chain + bytes.fromhex(member["body"]["line_sha256"])).digest()
        authors.setdefault((member["actor"], member["account"], member["host"]), member["number"])
        keys = ("day", "threshold", "shift", "is_trial", "reason", "scores_column")
        assert [member["body"].get(key) for key in keys] == [body.get(key) for key in keys]
    assert (blob["sha256"], blob["chain"]) == (segment[0]["body"]["line_sha256"], chain.hex())
    assert (blob["lines"], body["authors"]) == (len(segment), list(authors.values()))
    for key in ("rows", "flagged"):
        assert body.get(f"total_{key}", 0) == sum(member["body"].get(key, 0) for member in segment), "a total is wrong"


def compute_roles(log):
    """Return the set of (actor, role) pairs that `log` leaves, and each actor's bound key."""
    granted_roles, bound_keys = set(), {}
    for body in (entry["body"] for entry in log):
        if body["kind"] == "role_granted":
            granted_roles.add((normalize_actor(body["name"]), body["role"]))
            bound_keys[normalize_actor(body["name"])] = body["key"]
        elif body["kind"] == "role_revoked":
            granted_roles.remove((normalize_actor(body["name"]), body["role"]))
    return granted_roles, bound_keys


def check_roles(entry, log):
    body, actor, kind = entry["body"], normalize_actor(entry["actor"]), entry["body"]["kind"]
    granted_roles, bound_keys = compute_roles(log)
    admins = {pair for pair in granted_roles if pair[1] == "admin"}
    is_own_void = kind == "voided" and normalize_actor(body["target_actor"]) == actor
    if admins and kind in REQUIRED_ROLES and not is_own_void:
        assert (actor, REQUIRED_ROLES[kind]) in granted_roles, "the role is not held"
    if kind not in {*UNSIGNED_KINDS, "key_published"} and any(name == actor for name, _ in granted_roles):
        assert entry["signature"]["key"] == bound_keys[actor], "the role is bound to another key"
    if kind == "role_granted":
        assert admins or body["role"] == "admin", "the first role is not admin"
    elif kind == "role_revoked":
        revoked = (normalize_actor(body["name"]), body["role"])
        assert revoked in granted_roles, "the role is not held"
        assert admins - {revoked}, "the last admin's role is revoked"

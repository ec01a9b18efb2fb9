"""Each action and each page of flags, findings, reports, the log and verification, in Chromium."""

import hashlib
import threading
from pathlib import Path

import pytest
from sklearn.linear_model import LogisticRegression

from tests.support.data import build_separable_claims
from tests.support.scenario import open_scenario
from tests.support.web import HOSTILE_TEXT, NARROW_VIEWPORT, assert_accessible, serve
from tests.support.web_forms import fill_and_submit, get_receipt_entry


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    with open_scenario(tmp_path_factory.mktemp("actions")) as scenario:
        yield scenario


@pytest.fixture(scope="module")
def site(scenario):
    with serve(scenario.reviewer) as site:
        yield site


def get_last_entry(scenario):
    return scenario.reviewer.list_entries(last=1).entries[0]


def test_invalid_review_keeps_its_text_and_then_adopts_the_proposal(browser, site, scenario):
    run = scenario.train_validated_run(HOSTILE_TEXT)
    scenario.analyst.shift(run, threshold="0.25", reason=HOSTILE_TEXT, propose=True)
    comment = f"{HOSTILE_TEXT}</textarea>\nsecond line"
    with site.open_page(browser, f"/runs/{run}/review") as page:
        page.get_by_text("Conditions of an approval").click()
        fill_and_submit(page, comment=comment, conditions="Retest in June\n\nDocument the stop", due="2027-06-30")
        assert page.locator(".form-error a").inner_text() == "Decision"
        assert page.get_by_label("Comment").input_value() == comment
        assert_accessible(page)
        page.get_by_role("radio", name="Approve").check()
        fill_and_submit(page)
        entry_number = get_receipt_entry(page)
        page.reload()
    record = scenario.reviewer.record(run)
    assert [(review.entry, review.by, review.comment) for review in record.reviews] == [
        (entry_number, "reviewer", comment)
    ]
    assert (record["threshold"], record.approval.status) == ("0.25", "approved")
    assert [(finding.title, finding.due_on) for finding in record.findings if finding.run == run] == [
        ("Retest in June", "2027-06-30"),
        ("Document the stop", "2027-06-30"),
    ]


def test_stale_review_shows_the_change_and_can_be_signed_again(browser, site, scenario):
    run = scenario.declare_run("stale")
    with site.open_page(browser, f"/runs/{run}/review?lang=tr", viewport=NARROW_VIEWPORT, color_scheme="dark") as page:
        shift = scenario.shift(run, "0.9")
        page.get_by_role("radio", name="Eğitimi reddet").check()
        fill_and_submit(page, comment="Hatalar kabul edilemez")
        assert get_last_entry(scenario).number == shift.entry
        assert "0,5 değerinden 0,9 değerine" in page.locator("#changes").inner_text()
        assert_accessible(page)
        fill_and_submit(page)
        assert get_receipt_entry(page) == shift.entry + 1
    assert scenario.reviewer.record(run).approval.status == "rejected"


def test_proposal_is_made_and_rejected_without_rejecting_the_run(browser, site, scenario):
    run = scenario.train_validated_run("proposals")
    scenario.approve_and_deploy(run)
    with site.open_page(browser, f"/runs/{run}/shift?threshold=1.5x") as page:
        fill_and_submit(page, reason="Review capacity")
        assert page.get_by_label("New threshold").get_attribute("aria-invalid") == "true"
        assert_accessible(page)
        fill_and_submit(page, threshold="1.5")
        proposal_number = get_receipt_entry(page)
        assert [shift.entry for shift in scenario.reviewer.record(run).proposed_shifts] == [proposal_number]
        page.goto(site.build_url(f"/runs/{run}/review"))
        assert page.get_by_role("radio", name="Approve").is_disabled()
        page.get_by_role("link", name="Reject only this proposal").click()
        assert_accessible(page)
        fill_and_submit(page, reason="Too many false negatives")
        assert get_receipt_entry(page) == get_last_entry(scenario).number
    record = scenario.reviewer.record(run)
    assert (record.proposed_shifts, record.approval.status, record.in_use) == ([], "approved", True)


def test_finding_is_opened_and_closed_by_keyboard(browser, site, scenario):
    run = scenario.declare_run("findings")
    with site.open_page(browser, f"/findings/new?run={run}") as page:
        fill_and_submit(page, title=HOSTILE_TEXT, severity="high", due="2027-03-01")
        assert page.locator(".form-error a").inner_text() == "Owner"
        assert_accessible(page)
        for key in ("Tab", "Enter"):  # The error has the focus, and its link leads to the field.
            page.keyboard.press(key)
        page.keyboard.type("analyst")
        with page.expect_navigation():
            page.keyboard.press("Enter")
        assert get_receipt_entry(page) == get_last_entry(scenario).number
        page.goto(site.build_url("/findings"))
        assert_accessible(page)
        page.get_by_role("link", name=HOSTILE_TEXT, exact=True).first.click()
        assert_accessible(page)
        page.get_by_role("link", name="Close the finding").click()
        assert_accessible(page)
        fill_and_submit(page, reason="Retested")
    [finding] = [finding for finding in scenario.reviewer.list_findings().findings if finding.run == run]
    assert (finding.severity, finding.owner, finding.closed.reason) == ("high", "analyst", "Retested")


def test_waiver_is_capped_by_the_policy(browser, site, scenario):
    run = scenario.declare_run("waivers")
    scenario.approve_and_deploy(run)
    with site.open_page(browser, f"/flags?run={run}") as page:
        assert_accessible(page)
        page.get_by_role("link", name="Waive", exact=True).first.click()
        fill_and_submit(page, reason=HOSTILE_TEXT, expires="2026-01-01")
        assert page.locator(".form-error a").inner_text() == "Last day of the waiver"
        assert_accessible(page)
        fill_and_submit(page, expires="2030-01-01")
        entry_number = get_receipt_entry(page)
        assert "2028-01-11" in page.locator("main").inner_text()
    waivers = [flag.waiver for flag in scenario.reviewer.record(run).flags if flag.waiver]
    assert [(waiver.entry, waiver.expires_on) for waiver in waivers] == [(entry_number, "2028-01-11")]


@pytest.mark.parametrize("algorithm", ["perceptron", "logistic"])
def test_replay_records_its_verdict(browser, site, scenario, algorithm):
    if algorithm == "perceptron":
        run = scenario.train_run("replays")
    else:
        claims = build_separable_claims(0)
        run = scenario.analyst.fit(LogisticRegression(), claims[["risk"]], claims["fraud"], model="replays").number
    with site.open_page(browser, f"/runs/{run}/replay") as page:
        assert_accessible(page)
        fill_and_submit(page)
        entry_number = get_receipt_entry(page)
    assert [(replay.entry, replay.verdict) for replay in scenario.reviewer.record(run).replays] == [
        (entry_number, "identical")
    ]


def test_draft_is_read_and_issued(browser, site, scenario):
    with site.open_page(browser, "/reports") as page:
        assert_accessible(page)
        page.get_by_role("link", name="Open the draft").click()
        page.get_by_role("link", name="Issue", exact=True).click()
        assert_accessible(page)
        fill_and_submit(page)
        entry = get_last_entry(scenario)
        assert (get_receipt_entry(page), entry.kind) == (entry.number, "report_issued")
        page.get_by_role("link", name="Open the issued report").click()
        with page.expect_download() as download:
            page.get_by_role("link", name="HTML").click()
        assert_accessible(page)
        assert (
            Path(download.value.path()).read_text() == scenario.reviewer.report("2027Q1", at=entry.body.size).to_html()
        )


def test_log_entry_downloads_the_bytes_of_its_leaf_hash(browser, site, scenario):
    finding = scenario.reviewer.open_finding(HOSTILE_TEXT, severity="low", owner=HOSTILE_TEXT, due="2027-03-01")
    with site.open_page(browser, "/log", viewport=NARROW_VIEWPORT) as page:
        assert_accessible(page)
        page.locator("tbody th a").first.click()
        assert page.locator("h1").inner_text() == f"Entry {finding.entry}"
        assert_accessible(page)
        with page.expect_download() as download:
            page.get_by_role("link", name="Download").click()
        leaf_hash = hashlib.sha256(b"\0" + Path(download.value.path()).read_bytes()).hexdigest()
        assert leaf_hash in page.locator("main").inner_text()


def test_verification_is_started_and_shows_the_counts(browser, site, scenario):
    with site.open_page(browser, "/verification") as page:
        previous_job = site.server.served.verification_job
        with page.expect_navigation():
            page.get_by_role("button", name="Verify again").click()
        assert site.server.served.verification_job is not previous_job
        assert f"no problem was found: {scenario.reviewer.verify().entries} entr" in page.locator("main").inner_text()
        assert_accessible(page)


def test_long_action_shows_its_progress_and_then_its_receipt(browser, site, scenario, monkeypatch):
    run, reproduce, is_released = scenario.train_run("progress"), scenario.reviewer.reproduce, threading.Event()

    def reproduce_after_release(run, on_epoch):
        on_epoch(1)
        assert is_released.wait(60)
        return reproduce(run)

    monkeypatch.setattr("ledger.web.forms.JOB_WAIT_SECONDS", 0)
    monkeypatch.setattr(scenario.reviewer, "reproduce", reproduce_after_release)
    with site.open_page(browser, f"/runs/{run}/replay") as page:
        page.get_by_role("button", name="Start the replay").click()
        page.locator("progress[value='1']").wait_for()
        is_released.set()
        page.locator(".receipt").wait_for()
        assert page.locator("h1").inner_text() == f"Replay of run {run}: identical"

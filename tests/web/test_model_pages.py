"""The overview, the review queue and the model pages, in Chromium."""

import re
from urllib.parse import urlencode

import pandas as pd
import pytest
from playwright.sync_api import expect

from ledger import Ledger
from ledger.documents.ledger_overview import build_ledger_overview
from tests.support.scenario import open_scenario
from tests.support.web import HOSTILE_TEXT, NARROW_VIEWPORT, assert_accessible, serve

HOSTILE_NAME = f"../{HOSTILE_TEXT[:45]}&name=x#"
MODEL_PATHS = ("/model", "/model/timeline", "/model/monitoring")
PATHS = ("/", "/reviews", "/models", *(f"{path}?name=claims" for path in MODEL_PATHS))


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    """Run 1 of "claims" is in use from February 2020, is shifted in March, and has a proposal and 80 decisions."""
    directory = tmp_path_factory.mktemp("models")
    with open_scenario(directory, "2020-01-06") as scenario:
        analyst = scenario.analyst
        analyst.register("claims", owner="claims unit", purpose="Select claims", tier="1")
        scenario.declare_run()
        scenario.move_to("2020-02-03").approve_and_deploy(1)
        scenario.move_to("2020-03-02").shift(1, "0.6")
        scenario.move_to("2020-04-06")
        cases = pd.DataFrame({"id": [f"C-{index}" for index in range(80)], "score": [0.9, 0.1] * 40})
        cases["decision"] = [1, 0] * 40
        cases["day"], cases["fraud"] = ["2020-02-10"] * 40 + ["2020-03-10"] * 40, [1, 1, 1, 0] * 20
        analyst.score("claims", cases, id="id", scores="score", decision="decision", decided_at="day")
        analyst.outcomes("claims", cases, id="id", label="fraud")
        scenario.shift(1, "0.7", propose=True)
        scenario.open_finding("2020-05-01", run=1)
        analyst.register(HOSTILE_NAME, owner=HOSTILE_TEXT, purpose=HOSTILE_TEXT + "W" * 300, tier=HOSTILE_TEXT[:30])
        analyst.deploy(scenario.declare_run(HOSTILE_NAME), without_approval=True, reason=HOSTILE_TEXT)
        for _ in range(31):
            scenario.declare_run("experiments")
    with Ledger(directory / "ledger.db", actor="reviewer", home=directory / "home") as ledger:
        yield ledger


@pytest.fixture(scope="module")
def site(ledger):
    with serve(ledger) as site:
        yield site


@pytest.mark.parametrize(
    "options", [{}, {"viewport": NARROW_VIEWPORT, "color_scheme": "dark", "locale": "tr"}], ids=["wide", "narrow"]
)
def test_pages_are_accessible(site, browser, options):
    with site.open_page(browser, expected_statuses=[404], **options) as page:
        for path in (*PATHS, "/missing"):
            assert page.goto(site.build_url(path)).status == (404 if path == "/missing" else 200)
            page.wait_for_selector("[data-job-url]", state="detached")
            page.wait_for_load_state()
            assert page.locator("html").get_attribute("lang") == options.get("locale", "en")
            assert_accessible(page)


def test_overview_agrees_with_check(ledger, site, browser):
    flags = ledger.check().flags
    with site.open_page(browser) as page:
        tiles = page.locator(".headline > div")
        assert [tile.locator("a").inner_text() for tile in tiles.all()] == ["2", "4", str(len(flags)), "1"]
        for severity in {flag.severity for flag in flags}:
            expect(tiles.nth(2)).to_contain_text(f"{sum(flag.severity == severity for flag in flags)} {severity}")
        expect(page.get_by_role("row", name="claims Run 1")).to_contain_text("stale")


def test_review_queue_has_each_cause(ledger):
    reviews = build_ledger_overview(ledger._session.read_full_view()).pending_reviews
    expected = [(2, "in_use"), (1, "proposal"), (1, "stale"), (33, "new_run")]
    assert [(review.run, review.cause) for review in reviews] == expected


def test_state_on_date_has_own_url_and_back_works(site, browser):
    with site.open_page(browser, "/model?name=CLAIMS", java_script_enabled=False) as page:
        for day, expected_text in (("2020-01-31", "no run of claims was in use"), ("2020-03-01", "threshold 0.5")):
            page.get_by_label("Date").fill(day)
            page.get_by_role("button", name="Show").click()
            expect(page).to_have_url(re.compile(f"as_of={day}"))
            expect(page.locator(".card").first).to_contain_text(expected_text)
        page.get_by_role("link", name="Today", exact=True).click()
        expect(page.locator(".card").first).to_contain_text("threshold 0.6")
        page.go_back()
        expect(page.get_by_role("heading", name="State on 2020-03-01")).to_be_visible()


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/model?name=claims&as_of=soon", 400),
        ("/model?name=missing", 404),
        ("/model", 404),
        ("/model/monitoring?name=claims&by=week", 400),
        ("/models?page=-1&path=1&self=1", 200),
        (f"/reviews?page={'9' * 5000}", 200),
    ],
    ids=range(6),
)
def test_invalid_query_has_proper_status(site, path, status):
    assert site.get(path).status == status


def test_timeline_lists_history_and_pages(site, browser):
    with site.open_page(browser, "/model/timeline?name=claims") as page:
        kinds = page.locator(".timeline strong")
        expected = ["Proposed shift", "Threshold shift", "Deployment", "Approval", "New run", "Registration"]
        expect(kinds).to_have_text(expected)
        page.get_by_role("link", name="Without runs").click()
        expect(kinds).to_have_count(5)
        page.goto(site.build_url("/model/timeline?name=experiments"))
        page.get_by_role("link", name="Next").click()
        expect(page.locator(".timeline > li")).to_have_text([re.compile("Run 3")])


def test_chart_tooltip_follows_pointer_and_keys(ledger, site, browser):
    entry_count = len(ledger.list_entries().entries)
    with site.open_page(browser, "/model/monitoring?name=claims") as page:
        tooltip, plots = page.locator(".tooltip"), page.locator(".plot")
        plots.first.locator("[data-tooltip^='Feb 2020']").hover()
        expect(tooltip).to_have_text("Feb 2020\n40\nWith an outcome: 40")
        page.mouse.move(0, 0)
        plots.nth(1).press("Home")
        for _ in range(plots.nth(1).locator(".region").count() - 1):
            page.keyboard.press("ArrowRight")
        expect(tooltip).to_contain_text("Mar 2020\n66.7%")
        page.keyboard.press("Escape")
        expect(tooltip).to_be_empty()
        page.get_by_role("link", name="By quarter").click()
        expect(plots.first).to_contain_text("2020Q1")
    assert len(ledger.list_entries().entries) == entry_count


def test_hostile_text_stays_text(site, browser):
    with site.open_page(browser, "/models", viewport=NARROW_VIEWPORT) as page:
        page.get_by_role("link", name=HOSTILE_NAME).click()
        expect(page.locator(".key-value-list")).to_contain_text(HOSTILE_TEXT)
        assert_accessible(page)
        for path in MODEL_PATHS:
            page.goto(site.build_url(f"{path}?{urlencode({'name': HOSTILE_NAME})}"))
            expect(page.get_by_role("heading", level=1)).to_have_text(HOSTILE_NAME)
            assert page.locator("main img, main script").count() == 0


def test_language_and_theme_persist_and_keep_the_query(site, browser):
    with site.open_page(browser, path := "/model?name=claims&as_of=2020-03-01") as page:
        page.get_by_role("link", name="Dark theme").click()
        page.get_by_role("link", name="Türkçe").click()
        expect(page).to_have_url(site.build_url(path))
        page.get_by_role("link", name="Genel bakış").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Genel bakış")
        expect(page.locator("html")).to_have_css("color-scheme", "dark")


def test_skip_link_is_first_tab_stop(site, browser):
    with site.open_page(browser) as page:
        for key in ("Tab", "Enter", "Tab", "Enter"):
            page.keyboard.press(key)
        expect(page).to_have_url(site.build_url("/models"))


def test_empty_ledger_says_what_to_do(analyst_ledger, browser):
    analyst_ledger.init()
    with serve(analyst_ledger) as site, site.open_page(browser) as page:
        expect(page.locator(".command")).to_contain_text("trainledger train")
        assert_accessible(page)
        assert "trainledger model register" in site.get("/models").text
        assert "Nothing awaits review" in site.get("/reviews").text

"""The pages of runs and cases, against a real server and a ledger with every kind of run."""

import json
import logging
import zipfile
from contextlib import suppress
from decimal import Decimal
from io import BytesIO
from threading import Event, Thread

import pytest
from playwright.sync_api import expect

from ledger import Ledger
from tests.support.data import build_claims, build_gate
from tests.support.mlflow_stores import log_run, open_client
from tests.support.web import HOSTILE_TEXT, NARROW_VIEWPORT, assert_accessible, serve

TEST_ROWS = build_claims(150, first=1001)
CASE_ID = str(TEST_ROWS.iloc[3, 0])
CLAIM_OPTIONS = frozendict(id=TEST_ROWS.columns[0], holdout=0.2, seed=1)
GATE, CLAIMS, HOSTILE, REGRESSION, MULTICLASS, CLUSTERING, DECLARED, TRACKED, FAILED, ERASED, IMPORTED = range(1, 12)


def record_runs(ledger, directory):
    claims = build_claims(200)
    ledger.train(build_gate("and"), "fraud", initial_weights=["0.5", "0.3"], initial_bias="-0.1", model="gate")
    ledger.train(claims, "fraud", algorithm="logistic-regression", standardize=True, model="claims", **CLAIM_OPTIONS)
    ledger.train(
        claims.rename(columns={"amount": HOSTILE_TEXT}),
        "fraud",
        algorithm="lightgbm",
        params={"n_estimators": 5},
        model=HOSTILE_TEXT,
        note=HOSTILE_TEXT,
        tags={"team": HOSTILE_TEXT},
        **CLAIM_OPTIONS,
    )
    ledger.train(claims, "amount", algorithm="linear-regression", model="severity", **CLAIM_OPTIONS)
    ledger.train(claims, "region", algorithm="decision-tree", model="regions", **CLAIM_OPTIONS)
    ledger.train(claims, features=["amount"], algorithm="k-means", model="segments")
    ledger.declare("vendor", supplier=HOSTILE_TEXT, threshold="0.5")
    with ledger.track("tracked") as run:
        run.epoch(loss=0.5)
        run.stop("manual_stop", metrics={"accuracy": 87, HOSTILE_TEXT: 1})
    with suppress(ZeroDivisionError), ledger.track("failed"):
        raise ZeroDivisionError(HOSTILE_TEXT)
    ledger.erase(ledger.train(build_gate("or"), "fraud", model="erased"), reason=HOSTILE_TEXT)
    with open_client(uri := (directory / "mlruns").as_uri()) as client:
        log_run(client, client.create_experiment("imported"), status="RUNNING", losses=[2, 1])
    ledger.import_mlflow(uri)
    ledger.evaluate(CLAIMS, TEST_ROWS)
    ledger.shift(CLAIMS, threshold="0.4", reason=HOSTILE_TEXT)
    ledger.score(CLAIMS, TEST_ROWS)
    (attachment := directory / "notes.html").write_text(HOSTILE_TEXT)
    ledger.attach(CLAIMS, attachment, title=HOSTILE_TEXT)


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs")
    with Ledger(directory / "ledger.db", actor="analyst", home=directory / "home") as ledger:
        record_runs(ledger, directory)
        yield ledger


@pytest.fixture(scope="module")
def site(ledger):
    with serve(ledger) as site:
        yield site


def expect_listed_runs(page, numbers):
    expect(page.locator(".run-table tbody th a")).to_have_text([f"Run {number}" for number in numbers])


def look_up_case(site, identifier, model=""):
    """Submit the lookup form, and return the path of its result."""
    return site.post("/cases", {"id": identifier, "model": model}).headers["location"].removeprefix(site.prefix)


@pytest.mark.parametrize("lang", ["en", "tr"])
@pytest.mark.parametrize("run", range(GATE, IMPORTED + 1))
def test_every_page_renders_every_kind_of_run_and_escapes_its_text(site, run, lang):
    paths = [f"/runs/{run}{suffix}" for suffix in ("", "/worksheet", "/thresholds")]
    for path in (*paths, f"/compare?first={run}&second={HOSTILE}", f"/runs?search={run}"):
        response = site.get(path, **{"Accept-Language": lang})
        assert response.status == 200, path
        assert "<script>alert" not in response.text
        assert "<img src=x" not in response.text


def test_list_is_searched_filtered_and_sorted_through_its_url(site, browser):
    with site.open_page(browser, "/runs?metric=accuracy") as page:
        expect_listed_runs(page, range(IMPORTED, 0, -1))
        assert_accessible(page)
        expect(page.locator("tbody tr", has_text="tracked")).to_contain_text("87")
        expect(page.locator("tbody tr", has_text="tracked")).not_to_contain_text("%")
        page.get_by_role("link", name="Run", exact=True).click()
        expect_listed_runs(page, range(GATE, IMPORTED + 1))
        page.get_by_label("Search", exact=True).fill("TEAM=<script>")
        page.get_by_role("button", name="Apply").click()
        expect_listed_runs(page, [HOSTILE])
        page.go_back()
        page.get_by_label("Search", exact=True).fill("")
        page.get_by_label("Stop", exact=True).select_option("failed")
        page.get_by_role("button", name="Apply").click()
        expect_listed_runs(page, [FAILED])


def test_two_selected_runs_are_compared(site, ledger, browser):
    with site.open_page(browser, "/runs", viewport=NARROW_VIEWPORT) as page:
        for run in (CLAIMS, HOSTILE):
            page.get_by_label(f"Select run {run} for").check()
        page.get_by_role("button", name="Compare").click()
        page.wait_for_url(site.build_url(f"/compare?first={CLAIMS}&second={HOSTILE}"))
        expect(page.locator("tr", has_text="Threshold in force").locator("td")).to_have_text(["0.4", "0.5"])
        assert_accessible(page)
        page.get_by_label("First run").fill(str(GATE))
        page.get_by_label("Second run").fill(str(ERASED))
        page.get_by_role("button", name="Compare").click()
        decisions = ledger.compare(GATE, ERASED).decisions
        expect(page.locator("main")).to_contain_text(f"decide {decisions.differing} of the 4 stored rows")


def test_record_has_navigation_charts_and_downloads(site, browser):
    with site.open_page(browser, f"/runs/{CLAIMS}", color_scheme="dark") as page:
        assert_accessible(page)
        page.locator(".plot").first.press("Home")
        expect(page.locator(".tooltip")).not_to_be_empty()
        page.get_by_role("navigation", name="Contents").get_by_role("link", name="Attachments").click()
        expect(page.get_by_role("heading", name="Attachments")).to_be_in_viewport()
        with page.expect_download() as download:
            page.get_by_role("link", name="notes.html").click()
        assert download.value.path().read_text() == HOSTILE_TEXT
        with page.expect_download() as download:
            page.get_by_role("button", name="Without data").click()
        assert download.value.suggested_filename == f"run-{CLAIMS}-without-data.zip"


def test_downloads_equal_the_documents_of_the_api(site, ledger):
    record = json.loads(site.get(f"/runs/{CLAIMS}/record.json").body)
    assert record | {"made_at": None} == ledger.record(CLAIMS).to_dict() | {"made_at": None}
    assert site.get(f"/runs/{GATE}/record.pdf").body.startswith(b"%PDF")
    assert site.get(f"/runs/{GATE}/worksheet.csv?epochs=2").body == ledger.worksheet(GATE, 2).to_bytes(".csv")
    for path in ("/attachments/1", f"/runs/{GATE}/record.html"):
        assert site.get(path).headers["content-disposition"].startswith("attachment")
    without_data, with_data = (
        set(zipfile.ZipFile(BytesIO(site.post(f"/runs/{CLAIMS}/bundle", {"contents": contents}).body)).namelist())
        for contents in ("without_data", "with_data")
    )
    assert without_data < with_data


def test_worksheet_shows_the_corrections_of_the_and_gate(site, browser):
    with site.open_page(browser, f"/runs/{GATE}/worksheet") as page:
        expect(page.locator("tbody tr")).to_have_count(12)
        assert_accessible(page)
        page.get_by_label("Epochs").fill("2-3")
        page.get_by_label("Only corrections").check()
        page.get_by_role("button", name="Show").click()
        expect(page.locator("tbody td")).to_have_text(["2", "3", "0.1", "1", "0", "-1", "0.3", "0.2", "-0.4"])


def test_slider_shows_exact_counts_and_keeps_the_url_and_the_proposal_in_step(site, ledger, browser):
    scores = [Decimal(str(score)) for score in ledger.score(CLAIMS, TEST_ROWS, trial=True)["score"]]
    with site.open_page(browser, f"/runs/{CLAIMS}/thresholds?cost_fp=1&cost_fn=5") as page:
        assert_accessible(page)
        for _ in range(7):
            page.get_by_role("slider").press("ArrowRight")
        threshold = page.locator("[data-text=threshold]").inner_text()
        pairs = [
            (score > Decimal(threshold), label == "yes")
            for score, label in zip(scores, TEST_ROWS["fraud"], strict=True)
        ]
        fp, fn = pairs.count((True, False)), pairs.count((False, True))
        expected = list(map(str, (threshold, fp, fn, fp + pairs.count((True, True)), fp + 5 * fn)))
        tiles = page.locator("#explorer dd:not(.hint)")
        assert Decimal(threshold) > Decimal("0.4")
        expect(tiles).to_have_text(expected)
        proposal_url = page.get_by_role("link", name="Propose this threshold").get_attribute("href")
        assert proposal_url == site.build_url(f"/runs/{CLAIMS}/shift?threshold={threshold}")
        page.reload()
        expect(tiles).to_have_text(expected)
        page.get_by_role("link", name="Select the best").click()
        best = ledger.choose_threshold(CLAIMS, TEST_ROWS, cost_fp=1, cost_fn=5).best
        expect(tiles).to_have_text(list(map(str, (best.threshold, best.fp, best.fn, best.flagged, int(best.cost)))))


def test_explorer_works_without_javascript(site, browser):
    with site.open_page(browser, f"/runs/{GATE}/thresholds", java_script_enabled=False) as page:
        page.locator("#field-threshold").fill("-0.15")
        page.get_by_role("button", name="Recount").click()
        expect(page.locator("#explorer dd[data-text]:not(.hint)")).to_have_text(["-0.15", "1", "0", "2"])


@pytest.mark.parametrize(
    ("path", "name", "value"),
    [
        ("/runs?", "since", "yesterday"),
        ("/runs?", "search", "x" * 201),
        (f"/runs/{GATE}?", "as_of", "2027-02-30"),
        (f"/runs/{GATE}/worksheet?", "epochs", "9-1"),
        (f"/runs/{CLAIMS}/thresholds?", "threshold", "1.5"),
        (f"/runs/{CLAIMS}/thresholds?", "threshold", "1e999999"),
        (f"/runs/{CLAIMS}/thresholds?cost_fp=1&", "cost_fn", "-1"),
        (f"/runs/{CLAIMS}/thresholds?", "capacity", "many"),
        ("/compare?first=1&", "second", "999"),
    ],
)
def test_invalid_field_is_named_and_keeps_its_value(site, path, name, value):
    response = site.get(f"{path}{name}={value}")
    assert response.status == 400
    assert f'id="field-{name}-error"' in response.text
    assert f'value="{value}"' in response.text


@pytest.mark.parametrize(
    "path", ["/runs/0", "/runs/999/thresholds", f"/runs/{'9' * 30}", "/runs/1/record.exe", "/attachments/2", "/cases/0"]
)
def test_unknown_address_is_not_found(site, path):
    assert site.get(path).status == 404


def test_case_identifier_stays_out_of_urls_titles_file_names_and_logs(site, ledger, browser, caplog):
    caplog.set_level(logging.INFO)
    with site.open_page(browser, "/cases", expected_statuses=[404]) as page:
        urls = []
        page.on("request", lambda request: urls.append(request.url))
        page.get_by_label("Case identifier").fill(HOSTILE_TEXT)
        page.get_by_role("button", name="Look up").click()
        expect(page.get_by_label("Case identifier")).to_have_value(HOSTILE_TEXT)
        expect(page.locator("#field-id-error")).to_be_visible()
        assert_accessible(page)
        page.get_by_label("Case identifier").fill(CASE_ID)
        page.get_by_role("button", name="Look up").click()
        expect(page.locator(".subtitle")).to_contain_text(CASE_ID)
        assert_accessible(page)
        with page.expect_download() as download:
            page.get_by_role("link", name="JSON").click()
        assert json.loads(download.value.path().read_text()) == ledger.explain(CASE_ID).to_dict()
        assert CASE_ID not in " ".join([*urls, page.title(), download.value.suggested_filename, caplog.text])


def test_lookup_asks_for_the_model_and_forgets_an_erased_case(analyst_ledger):
    for model in ("first", "second"):
        run = analyst_ledger.train(TEST_ROWS, "fraud", stop_at_epoch=1, reason="test", model=model, **CLAIM_OPTIONS)
        analyst_ledger.score(run, TEST_ROWS)
    with serve(analyst_ledger, read_only=True) as site:
        assert 'id="field-model-error"' in site.get(look_up_case(site, CASE_ID)).text
        path = look_up_case(site, CASE_ID, "second")
        assert site.get(path).status == 200
        analyst_ledger.erase(run, reason="retention")
        assert site.get(path).status == site.get(f"{path}/notice.json").status == 404
        assert "<form" not in site.get("/runs/1").text.partition('id="downloads"')[2]
        assert "/shift" not in site.get("/runs/1/thresholds").text
        assert site.post("/runs/1/bundle").status == 403


def test_empty_list_then_a_live_run_with_its_progress_then_paging(analyst_ledger, browser):
    analyst_ledger.init()
    started, advance, finish = Event(), Event(), Event()

    def train_in_steps():
        with analyst_ledger.track("live") as run:
            started.set()
            advance.wait(60)
            run.epoch(loss=1)
            finish.wait(60)

    with serve(analyst_ledger) as site, site.open_page(browser, "/runs") as page:
        expect(page.locator(".empty-state .command")).to_be_visible()
        (thread := Thread(target=train_in_steps)).start()
        try:
            assert started.wait(60)
            page.reload()
            assert_accessible(page)
            advance.set()
            expect(page.locator("[data-progress-text]")).to_contain_text("Epoch 1", timeout=60_000)
        finally:
            advance.set()
            finish.set()
            thread.join()
        expect(page.locator("[data-ended]")).to_be_visible(timeout=60_000)
        for _ in range(51):
            analyst_ledger.declare("vendor", supplier="Supplier", threshold=0)
        page.goto(site.build_url("/runs?order=asc"))
        page.get_by_role("link", name="Next").click()
        expect_listed_runs(page, [51, 52])

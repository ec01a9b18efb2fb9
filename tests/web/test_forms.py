"""The guarantees of every form, over plain HTTP."""

import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest
from sklearn.cluster import KMeans
from sklearn.linear_model import LinearRegression

from ledger import InputError
from ledger.errors import Parameter
from ledger.web.forms import describe_error
from tests.support.data import build_separable_claims
from tests.support.scenario import open_scenario
from tests.support.web import serve
from tests.support.web_forms import follow_submission, read_hidden_fields, submit_form

FINDING = {"title": "No test", "severity": "low", "owner": "analyst", "due": "2027-03-01"}
ACTION_PATHS = (
    "/runs/1/review",
    "/runs/1/shift",
    "/runs/1/replay",
    "/findings/new",
    "/findings/1/close",
    "/flags/waive?code=no_test_data&run=1",
    "/reports/2027Q1/issue",
)
VIEW_PATHS = ("/flags", "/findings", "/findings/1", "/reports", "/log", "/log?run=1", "/log/1", "/verification")


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    """Run 1 is a perceptron in use, with finding 1. Runs 2 to 5 have no threshold, no model or no rows."""
    with open_scenario(tmp_path_factory.mktemp("forms")) as scenario:
        scenario.approve_and_deploy(scenario.train_run())
        scenario.open_finding("2027-03-01", run=1)
        claims = build_separable_claims(0)
        scenario.analyst.fit(LinearRegression(), claims[["risk"]], claims["amount"], model="regression")
        scenario.analyst.fit(KMeans(2), claims[["risk"]], model="clusters")
        with pytest.raises(ZeroDivisionError), scenario.analyst.track("failed"):
            raise ZeroDivisionError
        scenario.analyst.erase(
            scenario.analyst.train(build_separable_claims(3), "fraud", features=["risk"], model="erased"),
            reason="retention",
        )
        yield scenario


@pytest.fixture(scope="module")
def site(scenario):
    with serve(scenario.reviewer) as site:
        yield site


@pytest.fixture(scope="module")
def analyst_site(scenario):
    with serve(scenario.analyst) as site:
        yield site


def count_entries(scenario):
    return scenario.reviewer.list_entries(last=1).entries[0].number


def get_error_text(response):
    """Return the text of the error summary in `response`."""
    [summary] = re.findall(r'form-error".*?</div>', response.text, re.DOTALL)
    return " ".join(re.sub(r"<[^>]*>", "", summary.partition(">")[2]).split())


def test_concurrent_identical_posts_record_once(site, scenario):
    fields, entry_count = read_hidden_fields(site, "/findings/new") | FINDING, count_entries(scenario)
    with ThreadPoolExecutor(6) as executor:
        responses = list(executor.map(lambda _: site.post("/findings/new", fields), range(6)))
    for response in (*responses, site.post("/findings/new", fields)):
        assert f"Recorded as entry {entry_count + 1}<" in follow_submission(site, response).text
    assert count_entries(scenario) == entry_count + 1


def test_used_key_with_other_values_records_nothing(site, scenario):
    fields = read_hidden_fields(site, "/findings/new") | FINDING
    follow_submission(site, site.post("/findings/new", fields))
    entry_count = count_entries(scenario)
    page = follow_submission(site, site.post("/findings/new", fields | {"title": "Another"}))
    assert "already submitted" in get_error_text(page)
    assert count_entries(scenario) == entry_count


def test_key_of_a_failed_submission_records_its_correction_once(site, scenario):
    fields, entry_count = read_hidden_fields(site, "/findings/new") | FINDING, count_entries(scenario)
    for changes in ({"due": ""}, {}, {}):
        follow_submission(site, site.post("/findings/new", fields | changes))
    assert count_entries(scenario) == entry_count + 1


@pytest.mark.parametrize(("changes", "status"), [({"csrf_token": "wrong"}, 403), ({"submission_key": ""}, 400)])
def test_post_without_its_tokens_records_nothing(site, scenario, changes, status):
    fields, entry_count = read_hidden_fields(site, "/findings/new") | FINDING, count_entries(scenario)
    assert site.post("/findings/new", fields | changes).status == status
    assert count_entries(scenario) == entry_count


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("title", " "),
        ("severity", "grave"),
        ("owner", "x" * 201),
        ("due", "1066-01-01"),
        ("due", "soon"),
        ("run", "99"),
        ("run", "²"),
        ("model", "unknown"),
    ],
)
def test_invalid_field_is_named_and_translated(site, name, value):
    fields = read_hidden_fields(site, "/findings/new") | FINDING | {name: value}
    page = follow_submission(site, site.post("/findings/new", fields), **{"Accept-Language": "tr"})
    assert re.search(f'<a href="#field-{name}">[^<]+</a>: <span lang="tr">', page.text)


def test_every_invalid_field_is_named_at_once(site):
    page = submit_form(site, "/findings/new", title=" ", severity="low", owner="", due="soon", run="0")
    assert re.findall(r'id="field-(\w+)-error"', page.text) == ["title", "due", "owner", "run"]
    assert re.findall(r'<a href="#field-(\w+)">', page.text) == ["title", "due", "owner", "run"]


def test_error_page_translates_an_unknown_run(site):
    response = site.get("/runs/99", **{"Accept-Language": "tr"})
    assert response.status == 404
    assert re.search(r'<div lang="tr">\s*<div class="callout high".*99', response.text)


def test_correcting_a_field_does_not_accept_an_unseen_change(site, scenario):
    run = scenario.declare_run("unseen")
    path = f"/runs/{run}/review"
    fields = read_hidden_fields(site, path) | {"approve": "true", "comment": ""}
    scenario.shift(run, "0.9")
    error_path = site.post(path, fields).headers["location"].removeprefix(site.prefix)
    assert "changed after you opened" in get_error_text(submit_form(site, error_path, approve="true", comment="Read"))
    assert "incomplete" in get_error_text(submit_form(site, path, approve="true", comment="Read", unchanged_since=""))
    assert scenario.reviewer.record(run).reviews == []


@pytest.mark.parametrize(
    ("path", "fields", "expected_text"),
    [
        ("/runs/1/review", {"approve": "true", "comment": "Mine"}, "analyst trained this run"),
        ("/findings/1/close", {"reason": "Mine"}, "Ask reviewer, who opened it"),
        ("/flags/waive?code=no_test_data&run=1", {"reason": "Mine", "expires": "2027-03-01"}, "cannot waive this flag"),
        ("/reports/2030Q1/issue", {}, "begins on 2030-01-01"),
    ],
)
def test_rule_refuses_as_on_the_command_line(analyst_site, scenario, path, fields, expected_text):
    entry_count = count_entries(scenario)
    assert expected_text in get_error_text(submit_form(analyst_site, path, **fields))
    assert count_entries(scenario) == entry_count


def test_untranslated_error_has_no_command_syntax():
    error = InputError(t"{Parameter('due')} is wrong. Run `trainledger verify`. Pass --force. Ask an admin.")
    assert describe_error(SimpleNamespace(lang="tr"), error) == ("“Due date” is wrong. Ask an admin.", "en")


def test_turkish_threshold_takes_a_decimal_comma(site, scenario):
    run = scenario.declare_run("comma")
    fields = read_hidden_fields(site, path := f"/runs/{run}/shift") | {"threshold": "0,25", "reason": "Kapasite"}
    follow_submission(site, site.post(path, fields, **{"Accept-Language": "tr"}))
    assert scenario.reviewer.record(run)["proposed_shifts"][0]["threshold"] == "0.25"


@pytest.mark.parametrize(
    ("run", "expected_forms"),
    [
        (1, {"review", "shift", "replay"}),
        (2, {"review", "replay"}),
        (3, {"review", "replay"}),
        (4, set()),
        (5, {"review", "shift"}),
    ],
)
def test_form_is_offered_only_if_the_run_supports_it(site, run, expected_forms):
    pages = {name: site.get(f"/runs/{run}/{name}") for name in ("review", "shift", "replay")}
    assert {page.status for page in pages.values()} == {200}
    assert {name for name, page in pages.items() if "submission_key" in page.text} == expected_forms


@pytest.mark.parametrize("lang", ["en", "tr"])
def test_every_page_renders(site, lang):
    statuses = {path: site.get(path, **{"Accept-Language": lang}).status for path in (*ACTION_PATHS, *VIEW_PATHS)}
    assert statuses == dict.fromkeys(statuses, 200)


@pytest.mark.parametrize(
    "path",
    [
        "/runs/99/review",
        "/runs/1/proposals/1/reject",
        "/findings/99",
        "/log/0",
        "/log/9999",
        "/log?run=99",
        "/reports/2027Q1/issued/3",
        "/findings/new?submission=unknown",
    ],
)
def test_unknown_subject_is_not_found(site, path):
    assert site.get(path).status == 404


def test_read_only_interface_offers_and_accepts_no_action(scenario):
    entry_count = count_entries(scenario)
    with serve(scenario.reviewer, read_only=True) as site:
        for path in ACTION_PATHS:
            assert (site.get(path).status, site.post(path, FINDING | {"submission_key": "0" * 32}).status) == (403, 403)
        for path in VIEW_PATHS:
            assert not re.search(r'method="post"|/(new|close|waive|issue)\b', site.get(path).text)
    assert count_entries(scenario) == entry_count


def test_roles_apply_and_a_tampered_ledger_accepts_no_action(working_directory):
    with open_scenario(working_directory) as scenario, serve(scenario.reviewer) as site:
        scenario.declare_run()
        scenario.analyst.grant_role("analyst", "admin", key=scenario.analyst.show_key().key)
        assert "needs the role" in get_error_text(submit_form(site, "/runs/1/review", approve="true", comment="Read"))
        fields = read_hidden_fields(site, "/findings/new") | FINDING
        with closing(sqlite3.connect("ledger.db", autocommit=True)) as connection:
            for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'").fetchall():
                connection.execute(f"DROP TRIGGER {name}")
            connection.execute("UPDATE entries SET entry = replace(entry, 'vendor', 'other') WHERE number = 2")
        assert site.post("/findings/new", fields).status == 409
        assert "Entry 2 does not match its hash." in site.get("/verification").text

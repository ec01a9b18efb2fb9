"""Fills in and submits the web interface's forms, in Chromium or over plain HTTP."""

import re
from html import unescape

from tests.support.web import assert_accessible


def read_hidden_fields(site, path):
    """Load the form at `path`, and return its hidden fields."""
    pairs = re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', site.get(path).text)
    return {name: unescape(value) for name, value in pairs}


def follow_submission(site, response, **headers):
    """Return the page that the POST `response` redirects to, once its job has finished."""
    assert response.status == 303, response.text
    path = response.headers["location"].removeprefix(site.prefix)
    while (page := site.get(path, **headers)).status == 202:
        pass
    assert page.status == 200, page.text
    return page


def submit_form(site, path, **fields):
    """Load the form at `path`, submit it with `fields`, and return the resulting page."""
    return follow_submission(site, site.post(path.partition("?")[0], read_hidden_fields(site, path) | fields))


def fill_and_submit(page, **values):
    """Fill the fields of the form on the Playwright `page` by name, submit it, and wait for a receipt or an error."""
    for name, value in values.items():
        field = page.locator(f"main [name={name}]")
        field.select_option(value) if name == "severity" else field.fill(value)
    with page.expect_navigation():
        page.locator("main form[method=post] button").click()
    page.locator(".receipt, .form-error").wait_for()


def get_receipt_entry(page):
    """Return the entry number that the receipt on `page` names, after checking the page's accessibility."""
    assert_accessible(page)
    return int(re.search(r"\d+", page.locator(".receipt").inner_text())[0])

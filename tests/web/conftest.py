import shutil

import pytest
lazy from playwright.sync_api import expect, sync_playwright


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium. Playwright occupies the thread's event loop, so it must not outlive the module."""
    if not (executable := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not installed")
    expect.set_options(timeout=30_000)  # The default of 5 s is too short on a loaded machine.
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=executable) as chromium:
        yield chromium

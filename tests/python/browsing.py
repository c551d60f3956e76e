"""Debian's Chromium, with no network."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright


@contextlib.contextmanager
def offline_page():
    """Fails if a page logged or threw anything, or missed a file."""
    problems = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_context(offline=True).new_page()
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        yield page
    assert problems == []

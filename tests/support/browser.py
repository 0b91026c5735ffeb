"""Real headless Chromium, for the panel and the printed report."""

import contextlib
import shutil

import pytest


@contextlib.contextmanager
def launch_chromium(*arguments):
    playwright = pytest.importorskip("playwright.sync_api")
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if program is None:
        pytest.skip("there is no chromium on PATH; install it to test the pages in a browser")
    playwright.expect.set_options(timeout=30_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=arguments)

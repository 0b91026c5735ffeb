"""Drives the panel in Chromium with touch input."""

from contextlib import ExitStack, closing, contextmanager

from cork_device.config import PanelSettings, Settings
from cork_device.server.panel import PanelServer

SCREEN, PHONE = {"width": 800, "height": 480}, {"width": 360, "height": 700}


@contextmanager
def make_page_opener(browser):
    """Yield `open_page`. On exit, assert that no page raised an error or left its origin."""
    errors = []

    def open_page(url, viewport=SCREEN, prepare=lambda page: None):
        page = stack.enter_context(closing(browser.new_page(viewport=viewport, has_touch=True)))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: url in request.url or errors.append(request.url))
        prepare(page)
        page.goto(url)
        return page

    with ExitStack() as stack:
        yield open_page
    assert errors == []


def serve_panel(rig, **settings):
    return closing(PanelServer(rig, Settings(panel=PanelSettings(**settings)), 0))


def get_top_layer(page):
    return page.locator("body, dialog").last


def find_control(page, name):
    """Return a button of the top dialog, or else of the page, by name or by selector."""
    if name[0] in "#." and len(name) > 1:
        return get_top_layer(page).locator(name).first
    return get_top_layer(page).get_by_role("button", name=name, exact=True).first


def tap(page, *names):
    for name in names:
        find_control(page, name).tap()


def make_grade_key_selector(grade):
    return f".grade-keys [aria-label='{grade}']"

from functools import partial

import pytest

from tests.support.browser import launch_chromium
from tests.support.panel import make_page_opener
from tests.support.workbench import LAPTOP, copy_as_product


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as chromium:
        yield chromium


@pytest.fixture
def visit(browser):
    with make_page_opener(browser) as open_page:
        yield partial(open_page, viewport=LAPTOP)


@pytest.fixture
def product(dataset, tmp_path):
    return copy_as_product(dataset, tmp_path / "workshop")

"""The panel on products with the fewest and the most grades, none of which has a sample."""

import pytest

from cork_shared.core.errors import RequestRejectedError
from cork_shared.protocol.requests import CreateProduct
from tests.support.panel import SCREEN, make_grade_key_selector, serve_panel, tap

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.laptop


def create_product(rig, grade_count):
    grades = tuple(f"Grade {number}" for number in range(1, grade_count + 1))
    rig.execute(CreateProduct("Disks", grades, 24_000))
    return grades


@pytest.mark.parametrize("grade_count", [0, 1, 13])
def test_create_product_rejects_grade_count(empty_rig, grade_count):
    with pytest.raises(RequestRejectedError, match="2 to 12 grades"):
        create_product(empty_rig, grade_count)


@pytest.mark.parametrize("grade_count", [2, 12])
def test_panel_teaches_last_grade_with_every_key_on_screen(visit, empty_rig, grade_count):
    grades = create_product(empty_rig, grade_count)
    with serve_panel(empty_rig) as server:
        page = visit(server.url, SCREEN)
        tap(page, "Teach", grades[-1])
        expect(page.locator("dialog")).to_have_count(0)
        tap(page, "Next piece")
        expect(page.locator(f"{make_grade_key_selector(grades[-1])} span")).to_have_text("1")
        for grade in grades:
            expect(page.locator(make_grade_key_selector(grade))).to_be_in_viewport(ratio=1)

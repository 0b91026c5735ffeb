"""Splitting a grade, sending the new model to a simulated rig, and rolling it back."""

import pytest

from cork_host.sync.discovery import run_simulated_rig
from tests.support.workbench import find_button, press, serve_workbench

expect = pytest.importorskip("playwright.sync_api").expect


def test_model_screen_explains_split_and_rollback(visit, dataset, product, tmp_path):
    with (
        run_simulated_rig(tmp_path / "rig", dataset) as rig,
        serve_workbench(product.root, rig.link) as url,
    ):
        page = visit(url)
        expect(find_button(page, "Connect a rig")).to_be_visible()
        expect(find_button(page, "Rig")).to_have_count(0)
        press(page, "Train", "Send to the rig")
        expect(find_button(page, "Grade a lot on the rig")).to_be_visible()
        expect(find_button(page, "Rig")).to_be_visible()
        page.get_by_role("link", name="Grades").click()
        press(page, "Change the grade Flor", "Split in two")
        page.get_by_label("Name for the poorer half").fill("Flor B")
        page.keyboard.press("Enter")
        press(page, "Train again")
        expect(page.locator(".verdict")).to_contain_text("leave out Flor, Flor B")
        press(page, "Send to the rig")
        expect(page.locator("dialog")).to_contain_text("The grades have changed")
        press(page, "Send to the rig", "Go back to the model before")
        expect(page.locator("dialog")).to_contain_text("before you changed them")
        press(page, "Go back")
        expect(find_button(page, "Send to the rig")).to_be_visible()
        expect(find_button(page, "Go back to the model before")).to_have_count(0)

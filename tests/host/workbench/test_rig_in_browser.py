"""From unsorted corks on a simulated rig to a lot, with no terminal."""

import pytest

from cork_host.product.directory import find_product, map_product_directories
from cork_host.sync.discovery import connect, run_simulated_rig
from cork_shared.protocol.requests import Collect, GetStatus, SetBins, Teach
from tests.support.labeling import list_pieces_by_grade
from tests.support.workbench import click, expect_counts, find_button, press, serve_workbench

expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture
def link(dataset, tmp_path):
    with run_simulated_rig(tmp_path / "rig", dataset) as rig:
        yield rig.link


def send_requests(page, link, *requests, pieces=0):
    """Act as the operator. The rig dialog must be closed, since it would open the port too."""
    expect(page.locator("dialog")).to_have_count(0)
    with connect(link) as rig:
        for request in requests:
            rig.execute(request)
        for _ in range(pieces):
            rig.capture_piece()
        return rig.execute(GetStatus())


def submit_field(page, label, text):
    page.get_by_label(label).fill(text)
    page.keyboard.press("Enter")


def test_rig_dialog_collects_grades_lot_and_follows_renames(visit, link, tmp_path):
    root = tmp_path / "workshop"
    with serve_workbench(root, link) as url:
        page = visit(url)
        send_requests(page, link, Collect("unsorted"), pieces=36)
        click(page, "Use the rig", "Pull from the rig", "Name the grades", "A, B, C")
        click(page, "Draw the lines", "Train", "Send to the rig", "Grade a lot on the rig")
        click(page, "Start a lot")
        submit_field(page, "Name of the lot", "Bale 1")
        expect(page.locator("dialog.rig")).to_contain_text("grading lot Bale 1")
        click(page, "Back")
        first = send_requests(page, link, pieces=12).product.model
        press(page, "Rig", "End the lot")
        page.locator("button.danger").press("Enter")
        expect(page.locator("dialog.rig")).to_contain_text("ready to grade")
        press(page, "Pull from the rig")
        expect(page.locator("#toast")).to_contain_text("New pieces: 12")

        page.get_by_role("link", name="Grades").click()
        page.get_by_role("slider").first.press("PageDown")
        expect(page.get_by_role("row", name="Bale 1")).to_contain_text("→")
        page.keyboard.press("Escape")

        # The rig goes on teaching under the old names while the owner changes them.
        send_requests(page, link, SetBins({"A": 4, "B": 5, "C": 6}), Teach("B"), pieces=2)
        press(page, "Change the grade B", "Rename")
        submit_field(page, "Name of the grade", "Extra")
        expect(find_button(page, "Change the grade Extra")).to_be_visible()
        press(page, "Rename the product")
        submit_field(page, "Name of the product", "Rolhas")
        expect(page.get_by_label("Product", exact=True)).to_have_value("Rolhas")
        press(page, "Rig", "Pull from the rig")
        expect_counts(page, 12, 14, 12)
        press(page, "Train again", "Send to the rig")
        expect(page.locator("dialog")).to_contain_text("Of your 38 samples")
        press(page, "Send to the rig")
        expect(page.locator("#toast")).to_contain_text("passed its checks")
        status = send_requests(page, link)
        assert (status.product.name, status.product.grades) == ("Rolhas", ("A", "Extra", "C"))
        assert (status.product.bins, status.samples["Extra"]) == ((4, 5, 6), 2)

        press(page, "Go back to the model before", "Go back")
        expect(page.locator("#toast")).to_contain_text("has gone back")
        assert send_requests(page, link).product.model == first

        # The owner regrets the new names, which the rig has by now.
        for label in "Renamed Cork", "Renamed B", "Trained":
            page.keyboard.press("Control+z")
            expect(page.locator(".undo")).to_contain_text(label)
        press(page, "Rig", "Send the new names")
        expect(page.locator("dialog.rig h2")).to_contain_text("Cork")
        press(page, "Back")
        status = send_requests(page, link, Teach("B"), pieces=1)
        assert (status.product.grades, status.product.bins) == (("A", "B", "C"), (4, 5, 6))
        press(page, "Rig", "Pull from the rig")
        expect(page.locator("#toast")).to_contain_text("New samples: 1")
    assert list(map_product_directories(root)) == ["Cork"]
    sizes = {
        grade: len(names)
        for grade, names in list_pieces_by_grade(find_product(root, "Cork")).items()
    }
    assert sizes == {"A": 12, "B": 15, "C": 12}

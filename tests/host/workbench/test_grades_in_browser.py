"""The owner's jobs with no rig, by mouse and by keyboard."""

import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

import pytest

from cork_host.product import rater_agreement
from cork_host.product.directory import find_product
from cork_host.product.editing import DatasetContents
from cork_host.synthetic.trays import make_tray, write_tray
from tests.support.command_line import run_cork
from tests.support.labeling import list_pieces_by_grade, list_scored_pieces
from tests.support.paths import read_visible_files
from tests.support.workbench import (
    click,
    drop_files,
    expect_counts,
    find_button,
    press,
    serve_workbench,
)

expect = pytest.importorskip("playwright.sync_api").expect

SPECIAL_NAMES = ['<img src=x onerror="throw 1">', "../{count} & 100%"]
# The real command, which exits without clean-up after the fifth step of a change.
CRASH_DURING_CHANGE = """
import itertools, os
from cork_host.journal_steps import Move
from cork_host.cli.main import main
run, steps = Move.run, itertools.count()
Move.run = lambda step, root: os._exit(9) if next(steps) == 5 else run(step, root)
main()
"""


def find_tiles(page):
    return page.get_by_role("listbox").get_by_role("option")


def test_grades_screen_trains_from_tray_photos_by_mouse(visit, tmp_path):
    references, photos = [(0, 1), (2, 2), (4, 3), (6, 4)], []
    for seed in 1, 2:
        corks = references + [(index % 7, 100 * seed + index) for index in range(12)]
        photos += write_tray(tmp_path / f"tray{seed}", make_tray(corks, seed=seed))
    named_by_phone = {
        f"IMG <{index}> #%.JPG": photo.read_bytes() for index, photo in enumerate(photos)
    }
    root = tmp_path / "workshop"
    with serve_workbench(root) as url:
        page = visit(url)
        drop_files(page, named_by_phone | {"notes.txt": b"", "broken.jpg": b"no photo"})
        click(page, "Continue")
        expect(page.locator(".warnings")).to_contain_text("broken.jpg: ")
        click(page, "Close", "Mark as reference corks")
        expect(page.locator(".badge")).to_have_count(4)
        click(page, "Name the grades")
        page.get_by_label("One grade on each line").fill("\n".join(SPECIAL_NAMES))
        click(page, "Draw the lines")
        expect_counts(page, 12, 12)

        page.get_by_role("slider").hover()
        page.mouse.down()
        page.mouse.move(683 - 3 * 1336 / 24, 100)
        page.mouse.up()
        expect(page.locator(".crossing .tile")).to_have_count(3)
        click(page, "Apply")
        expect(find_button(page, "Train")).to_be_visible()
        find_tiles(page).first.drag_to(page.locator(".segment").last)
        expect_counts(page, 8, 16)
        click(page, "Close", "Train")
        expect(page.locator(".verdict")).to_contain_text("not yet tested")
        expect(page.locator(".typical b")).to_have_text(SPECIAL_NAMES)

        page.get_by_role("link", name="Grades").click()
        drop_files(page, named_by_phone)
        expect(page.locator(".warnings li")).to_contain_text(["added before"] * 2)

    trained = run_cork("train", root, "-o", tmp_path / "again.cork", "--no-report", "--json").record
    assert (trained["error"], len(trained["references"])) == (None, 4)
    assert (tmp_path / "again.cork").read_bytes() == (root / "Stoppers/model.cork").read_bytes()


def test_reference_map_marks_and_numbers_corks(visit, tmp_path):
    photos = write_tray(tmp_path / "tray", make_tray([(index % 7, index) for index in range(19)]))
    with serve_workbench(tmp_path / "workshop") as url:
        page = visit(url)
        drop_files(page, {photo.name: photo.read_bytes() for photo in photos})
        click(page, "Continue", "Choose reference corks")
        selected = page.locator("dialog .cork.selected")
        expect(selected).to_have_count(7)
        expect(page.locator("dialog .cork img")).to_have_count(19)
        for _ in range(5):
            selected.first.click()
        expect(page.get_by_role("button", name="Mark as reference corks")).to_be_disabled()
        page.locator("dialog .cork:not(.selected)").last.click()
        click(page, "Mark as reference corks")
        expect(page.locator(".badge")).to_contain_text(
            ["Reference 1", "Reference 2", "Reference 3"]
        )
        expect(find_tiles(page)).to_have_count(19)


def test_boundaries_relabeling_rules_and_undo_by_keyboard(visit, product):
    before = read_visible_files(product.root)
    with serve_workbench(product.root) as url:
        page = visit(url)
        for key in "ArrowRight", "ArrowRight":
            page.get_by_role("slider").first.press(key)
        expect(page.locator(".crossing .tile")).to_have_count(2)
        page.keyboard.press("Enter")
        expect(find_button(page, "Train")).to_be_visible()
        expect_counts(page, 14, 10, 12)

        page.get_by_role("listbox").press("End")
        page.keyboard.press("Enter")
        expect(page.locator(".close-up table")).to_contain_text("mm")
        page.keyboard.press("1")
        expect(find_button(page, "Flor")).to_have_attribute("aria-pressed", "true")
        page.keyboard.press("Escape")
        expect_counts(page, 15, 10, 11)
        assert len(list_scored_pieces(product)) == 34

        page.get_by_role("link", name="Model").press("Enter")
        press(page, "Add a rule")
        page.get_by_label("is larger than").fill("2,5")
        page.keyboard.press("Enter")
        expect(page.locator(".rule")).to_contain_text("2.5 mm is at best grade Superior")
        press(page, "Train", "Move to Superior")
        expect(find_button(page, "Train again")).to_be_visible()

        for label in "Trained", "Added a rule", "Moved to Flor", "Moved a line":
            page.keyboard.press("Control+z")
            expect(page.locator(".undo")).to_contain_text(label)
        page.keyboard.press("Control+z")
        expect(page.locator(".undo")).to_be_disabled()
    assert read_visible_files(product.root) == before


def test_sorters_screen_measures_pseudo_labeled_model(visit, product):
    truth = {piece.id: piece.grade for piece in DatasetContents(product).pieces.values()}
    (product.directory / "by-line.txt").write_text("\n".join(truth))
    with serve_workbench(product.root) as url:
        page = visit(url)
        press(page, "Train")
        page.get_by_role("link", name="Test it against your sorters").press("Enter")
        press(page, "Start a test")
        page.get_by_label("Name of the sorter").fill("Ana")
        page.keyboard.press("Enter")
        for index in range(46):
            page.locator(f".rating [data-target='{index}']").wait_for()
            image_url = page.locator(".heads img").first.get_attribute("src")
            page.keyboard.press(str(1 + truth[parse_qs(urlsplit(image_url).query)["id"][0]]))
        expect(page.locator(".rating")).to_have_count(0)
        second_sorter, test = (
            rater_agreement.add_sorter(product, "<b>Rui</b>"),
            rater_agreement.read_sorter_test(product),
        )
        for index in range(46):
            rater_agreement.record_answer(product, test.id, second_sorter, index, "Extra")
        expect(page.get_by_role("row", name="Ana · <b>Rui</b>")).to_contain_text("33% (19%")
        expect(page.locator(".verdict h1")).to_contain_text("more than they do with each other")
        press(page, "File them and train")
        expect(page.locator(".verdict h1")).to_have_text("The model has learned your grades")
    assert len(list_scored_pieces(product)) == 36


def test_concurrent_tabs_lose_no_edit(visit, product):
    with serve_workbench(product.root) as url:
        first_tab, second_tab = visit(url), visit(url)
        click(second_tab, "Change the grade Extra", "Rename")
        second_tab.get_by_label("Name of the grade").fill("Special")
        click(first_tab, "Change the grade Flor", "Split in two")
        first_tab.get_by_label("Name for the poorer half").fill("Flor B")
        click(first_tab, "Split")
        expect_counts(first_tab, 6, 6, 12, 12)
        click(second_tab, "Rename")
        expect(first_tab.locator(".segment b")).to_have_text(
            ["Flor", "Flor B", "Special", "Superior"]
        )

        click(second_tab, "Change the grade Special")
        click(first_tab, "Change the grade Special", "Merge into Superior")
        expect_counts(first_tab, 6, 6, 24)
        click(second_tab, "Merge into Flor B")
        expect(second_tab.locator("#toast")).to_contain_text("Another change was made meanwhile")
    assert list(map(len, list_pieces_by_grade(product).values())) == [6, 6, 24]


@contextmanager
def run_workbench(program, root, port):
    command = [sys.executable, *program, "workbench", root, f"--http-port={port}", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def test_interrupted_change_is_completed_and_undoable(visit, product):
    before = read_visible_files(product.root)
    with run_workbench(["-c", CRASH_DURING_CHANGE], product.root, 0) as url:
        page = visit(url)
        click(page, "Change the grade Flor", "Merge into Extra")
        expect(page.locator("#offline")).to_contain_text("does not answer")
    assert len(list((product.directory / "Flor").iterdir())) == 24 - 5
    with run_workbench(["-m", "cork_host"], product.root, urlsplit(url).port):
        expect_counts(page, 24, 12)
        page.locator(".undo").click()
        expect_counts(page, 12, 12, 12)
    assert read_visible_files(product.root) == before


def test_dropped_directories_keep_grades_and_order_is_corrected(visit, dataset, tmp_path):
    directories = {"3": "Flor", "2": "Extra", "1": "Superior"}
    photos = {
        f"sorted/{name}/{photo.name}": photo.read_bytes()
        for name, grade in directories.items()
        for photo in (dataset / grade).iterdir()
    }
    root = tmp_path / "workshop"
    with serve_workbench(root) as url:
        page = visit(url)
        drop_files(page, photos)
        click(page, "Continue")
        expect(page.get_by_label("One grade on each line")).to_have_value("1\n2\n3")
        click(page, "Continue", "Use this order")
        expect(page.locator(".segment b")).to_have_text(list(directories))
    assert len(list_scored_pieces(find_product(root, "Stoppers"))) == 36

"""The owner's jobs with lots, by mouse and by keyboard."""

import shutil

import pytest

from cork_host.lots.rendering import ReportOptions, list_lots, render_report
from cork_host.synthetic.trays import make_tray, write_tray
from tests.support.event_logs import GRADES, PRODUCT, EventLogBuilder
from tests.support.workbench import click, drop_files, find_button, press, serve_workbench

expect = pytest.importorskip("playwright.sync_api").expect

HOSTILE = '<img src=x onerror="throw 1"> 50%/#1'


@pytest.fixture
def log():
    log = EventLogBuilder().start_lot("Sample").add_grade_counts(100, 80, 15, 5).end_lot()
    return log.start_lot("Bale 1").add_grade_counts(20, 60, 80, 40).end_lot()


@pytest.fixture
def visit_at(visit):
    def open_page(url, fragment):
        page = visit(url)
        page.goto(url + fragment)
        return page

    return open_page


def find_link(page, name):
    return page.get_by_role("link", name=name, exact=True).first


def get_report_facts(root, lot):
    return render_report([root], ReportOptions([lot])).facts


def test_lot_details_terms_prices_and_report_by_mouse(visit_at, log, tmp_path):
    root = (
        log.start_lot("Bale 2")
        .add_grade_counts(200, 160, 30, 10)
        .end_lot()
        .save(tmp_path / "workshop")
    )
    with serve_workbench(root) as url:
        page = visit_at(url, "#/lots")
        for lot in "Bale 1", "Bale 2":
            find_link(page, lot).click()
            click(page, "Details")
            page.get_by_label("Supplier or customer").fill(HOSTILE)
            page.get_by_label("Pieces in the whole lot").fill("5.000")
            click(page, "Save", "Set the agreed terms")
            if lot == "Bale 1":
                page.get_by_label("Percent").fill("62,5")
                click(page, "Add a term")
            click(page, "Save")
            expect(page.locator(".terms td:first-child")).to_have_text(
                ["At least 62.5% Extra or better", "At most 5% below 2nd"]
            )
            find_link(page, "All lots").click()
        expect(page.locator("tbody td:nth-child(6)")).to_have_text(["Pass", "Fail", "No terms"])

        page.get_by_role("searchbox").fill("bale 2")
        page.get_by_role("cell", name="400").click()
        click(page, "Prices")
        for grade, price in zip(GRADES, ("600", "400", "200", "100,50"), strict=False):
            page.get_by_label(grade, exact=True).fill(price)
        click(page, "Save")
        expect(page.locator(".worth")).to_have_text("477.51")

        find_link(page, "Compare").click()
        page.get_by_label("Agreed reference lot").select_option("Sample")
        expect(page.locator(".comparison-row .status")).to_have_text(
            ["There is no clear difference.", "Bale 2 is better, by more than luck."]
        )

        click(page, "Customer's report")
        page.get_by_label("For", exact=True).fill("Adega <b>Velha</b>")
        page.get_by_label("Checked by").fill("Inês")
        with page.expect_download() as saved:
            click(page, "Save the report")
        html = saved.value.path().read_text("utf-8")
    assert "For: Adega &lt;b&gt;Velha" in html and "Checked by: Inês" in html
    assert "a lot of 5,000" in html and "477" not in html
    assert html.encode() == render_report([root], ReportOptions(["Bale 2"], is_issued=True)).html


def test_pieces_tab_resolves_by_keyboard_and_updates_other_tab(visit_at, log, tmp_path):
    log.start_lot("Bale 2").add_grade_counts(5)
    for confidence in 0.5, 0.3, 0.4:
        log.add_pieces(1, "Extra", "unsure", doubt="close", confidence=confidence)
    log.add_pieces(1, "4th", porosity=7)
    log.add_pieces(1, "4th", porosity=9)
    root = log.end_lot().save(tmp_path / "workshop")
    with serve_workbench(root) as url:
        page, other_page = visit_at(url, "#/lots"), visit_at(url, "#/lots/Bale%202")
        for name in "Bale 2", "Settle the unsure pieces":
            find_link(page, name).press("Enter")
        grid = page.get_by_role("listbox")
        expect(grid.get_by_role("option")).to_have_count(3)
        grid.press("Home")
        expect(page.locator(".details")).to_contain_text("Extra (30%)")
        page.keyboard.type("S12")
        expect(page.get_by_text("No piece of this lot is unsure.")).to_be_visible()
        expect(other_page.get_by_text("after the lot had ended: 3")).to_be_visible()
        assert list(get_report_facts(root, "Bale 2")["grades"].values()) == [5, 0, 1, 1, 1, 0, 2]

        page.keyboard.press("Control+z")
        expect(find_button(page, "Unsure (1)")).to_be_visible()
        press(page, "Worst first")
        expect(grid.get_by_role("heading").first).to_have_text("4th")
        grid.press("Home")
        expect(page.locator(".details")).to_contain_text("9%")
    assert get_report_facts(root, "Bale 2")["unsure"] == 1


def test_lot_rename_join_and_split_by_keyboard(visit_at, log, tmp_path):
    root = log.save(tmp_path / "workshop")
    with serve_workbench(root) as url:
        page = visit_at(url, "#/lots/Bale%201")
        press(page, "Rename the lot")
        page.keyboard.type("sample\n")
        expect(page.get_by_role("alert").last).to_contain_text("There is a lot sample already")
        page.get_by_label("Name of the lot").fill(HOSTILE)
        page.keyboard.press("Enter")
        expect(page.locator(".lot-page h1")).to_have_text(HOSTILE)
        press(page, "Join another lot", "Join")
        expect(page.get_by_text("Grade mix of 400 pieces")).to_be_visible()
        press(page, "Separate")
        page.keyboard.type("Bale 9\n")
        expect(page.get_by_text("Grade mix of 200 pieces")).to_be_visible()
    assert [(lot["lot"], lot["grades"]["Flor"]) for lot in list_lots([root])] == [
        ("Sample", 100),
        ("Bale 9", 20),
    ]


def test_dropped_tray_photos_create_lot_without_duplicates(visit_at, product, model, tmp_path):
    tray = make_tray([(index % 3, 500 + index) for index in range(12)], grades=3)
    photos = write_tray(tmp_path / "tray", tray)
    named_by_phone = {f"IMG_{n}.JPG": photo.read_bytes() for n, photo in enumerate(photos)}
    with serve_workbench(product.root) as url:
        page = visit_at(url, "#/lots")
        expect(page.get_by_text("No lots yet")).to_be_visible()
        drop_files(page, named_by_phone)
        page.get_by_label("Name of the lot").fill("Bale 1")
        click(page, "Grade them")
        expect(page.get_by_role("alert").last).to_contain_text("no model yet")
        shutil.copy(model, product.directory / "model.cork")
        click(page, "Grade them")
        # The model was trained on single corks, and this tray holds no reference corks.
        expect(page.locator(".warnings")).to_contain_text("reference corks", timeout=180_000)
        click(page, "Close")
        expect(page.locator(".cork")).to_have_count(12)
        page.get_by_role("link", name="Overview").click()
        expect(page.get_by_text("Grade mix of 12 pieces")).to_be_visible()
        drop_files(page, named_by_phone)
        click(page, "Grade them")
        expect(page.locator(".warnings")).to_contain_text("count once: 12")
        page.goto("about:blank")
        page.goto(f"{url}#/lots")
        expect(page.locator(".lot-list")).to_be_visible()
        drop_files(page, named_by_phone)
        page.get_by_label("Name of the lot").fill("bale 1")
        click(page, "Grade them")
        page.get_by_label("These photos are").select_option(index=1)
        click(page, "Grade them")
        expect(page.locator(".warnings")).to_contain_text("count once: 12")
        page.goto("about:blank")
        page.goto(f"{url}#/lots/Bale%201/pieces")
        page.locator(".tile").first.click()
        click(page, "Remove its whole tray")
        expect(page.get_by_text("This lot has no pieces yet.")).to_be_visible()
        page.keyboard.press("Control+z")
        expect(page.locator(".tile")).to_have_count(12)
    (lot,) = list_lots([product.root])
    assert (lot["pieces"], lot["origin"], lot["products"]) == (12, "unknown", ["Cork"])


def test_lots_screen_merges_log_copy_and_removes_lot(visit_at, log, tmp_path):
    root = log.save(tmp_path / "workshop")
    other_page = (
        EventLogBuilder(2)
        .start_lot("Bale 2")
        .add_grade_counts(7)
        .end_lot()
        .save(tmp_path / "other")
    )
    shutil.copy(other_page / "log.sqlite", root / "log 2.sqlite")
    with serve_workbench(root) as url:
        page = visit_at(url, "#/lots")
        expect(page.locator(".callout")).to_contain_text("log 2.sqlite")
        click(page, "Merge the copy")
        find_link(page, "Bale 2").click()
        expect(page.locator(".callout")).to_have_count(0)
        click(page, "Remove the lot")
        expect(page.locator(".lot-list tbody a")).to_have_text(["Bale 1", "Sample"])


def test_unsure_link_opens_lot_with_ambiguous_name(visit_at, tmp_path):
    log = EventLogBuilder().use_product(PRODUCT).start_lot("A").add_grade_counts(5).end_lot()
    log.start_lot("A").add_pieces(2, "Extra", "unsure", doubt="close")
    lot_id = log.lot
    with serve_workbench(log.end_lot().save(tmp_path / "workshop")) as url:
        page = visit_at(url, f"#/lots/{lot_id}")
        find_link(page, "Settle the unsure pieces").click()
        expect(page.locator(".tile")).to_have_count(2)


def test_language_select_translates_module_level_labels(visit_at, log, tmp_path):
    with serve_workbench(log.save(tmp_path / "workshop")) as url:
        page = visit_at(url, "#/lots/Bale%201")
        page.get_by_label("Language").select_option("pt")
        expect(page.locator("dl")).to_contain_text("tal como foi recebido")
        expect(find_link(page, "Resumo")).to_be_visible()


def test_grid_renders_only_nearby_rows_and_selects_ranges(visit_at, log, tmp_path):
    with serve_workbench(log.save(tmp_path / "workshop")) as url:
        page = visit_at(url, "#/lots/Bale%201/pieces")
        grid, tiles, sidebar = (
            page.get_by_role("listbox"),
            page.locator(".tile"),
            page.locator("aside"),
        )
        tiles.nth(1).click()
        tiles.nth(4).click(modifiers=["Shift"])
        expect(sidebar).to_contain_text("Pieces: 4")
        tiles.nth(2).click(modifiers=["Control"])
        expect(grid.get_by_role("option", selected=True)).to_have_count(3)

        grid.press("Home")
        grid.press("Shift+End")
        expect(sidebar).to_contain_text("Pieces: 200")
        expect(grid.locator("[data-cursor]")).to_be_in_viewport(ratio=1)
        assert tiles.count() < 100
        # Six columns. The first grade's 20 pieces end in a row of two.
        for key in "Home", "ArrowRight", "ArrowRight", "ArrowDown", "ArrowDown", "ArrowDown":
            grid.press(key)
        expect(tiles.nth(19)).to_have_attribute("aria-selected", "true")
        grid.press("ArrowDown")
        expect(tiles.nth(21)).to_have_attribute("aria-selected", "true")


def test_owner_sets_defect_term_and_rejects_piece_at_1024_px(visit_at, log, tmp_path):
    root = log.save(tmp_path / "workshop")
    with serve_workbench(root) as url:
        page = visit_at(url, "#/lots/Bale%201")
        page.set_viewport_size({"width": 1024, "height": 768})
        click(page, "Set the agreed terms", "Add a term")
        page.get_by_label("What the term is about").last.select_option("defect")
        page.get_by_label("Defect", exact=True).select_option("body")
        page.get_by_label("Limit").last.select_option("aql")
        page.get_by_label("Sample size").fill("200")
        page.get_by_label("Acceptance number").fill("0")
        click(page, "Save")
        expect(page.locator(".terms .status")).to_have_text(["Fail", "Pass"])
        expect(page.locator(".next-step")).to_contain_text("agreed model's grades")
        find_link(page, "Pieces").click()
        page.locator(".tile").first.click()
        click(page, "Crack in the body")
        find_link(page, "Overview").click()
        expect(page.locator(".terms .status")).to_have_text(["Fail", "Fail"])
        page.get_by_label("Language").select_option("es")
        expect(page.get_by_text("Grieta en el cuerpo")).to_be_visible()
        assert page.locator(".lot-tab").evaluate("tab => tab.scrollWidth <= tab.clientWidth")
    assert get_report_facts(root, "Bale 1")["rejections"] == {"body_crack": 1}

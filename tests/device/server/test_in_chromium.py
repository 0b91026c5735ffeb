"""Single pieces, lots and products, on the panel in Chromium."""

import sys

import pytest

from cork_host.sync.discovery import run_simulated_rig
from cork_shared.protocol import requests
from tests.support.command_line import run_cork
from tests.support.panel import PHONE, find_control, make_grade_key_selector, serve_panel, tap
from tests.support.rigs import feed_pieces

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.laptop
# Drops the timer of MAX_TAP_DURATION_MS in tap-guard.js.
DISABLE_TAP_TIMEOUT = """() => {
    const set = setTimeout;
    window.setTimeout = (callback, ms) => ms === 1000 || set(callback, ms);
}"""


def expect_dialog_count(page, count=0):
    expect(page.locator("dialog")).to_have_count(count)


def capture_pieces(page, count, counter, before=0):
    for captured in range(1, count + 1):
        tap(page, "Next piece")
        expect(counter).to_have_text(str(before + captured))


def test_panel_teach_train_grade_and_report(visit, state_directory, photos, tmp_path):
    pulled, model = tmp_path / "pulled", tmp_path / "model.cork"
    with run_simulated_rig(state_directory, photos, ["--listen", "0", "--panel-port", "0"]) as rig:
        page, cable = visit(rig.panel), ("--port", rig.link)
        expect(page.locator("#result")).to_contain_text("no model yet")
        tap(page, "Teach", "Extra")
        expect_dialog_count(page)
        for grade, count in ("Extra", 6), ("Flor", 6), ("Superior", 6), ("4th", 2):
            tap(page, make_grade_key_selector(grade))
            expect(page.locator("#prompt")).to_contain_text(grade)
            capture_pieces(page, count, page.locator(f"{make_grade_key_selector(grade)} span"))
        wrong = page.locator(f"{make_grade_key_selector('4th')} span")
        for label, remaining in ("Undo run", "0"), ("Take back", "2"), ("Undo run", "0"):
            tap(page, f"#grades button:text-is('{label}')", label)
            expect(wrong).to_have_text(remaining)
        tap(page, "Stop teaching")

        run_cork("pull", pulled, *cable)
        run_cork("train", pulled, "-o", model, "--no-report", "--features", "published")
        run_cork("flash", model, *cable)

        tap(
            page,
            ".lot",
            "L",
            "o",
            "x",
            "Erase",
            "-",
            "7",
            "Start lot",
            ".list-button:has-text('Sorted')",
        )
        expect(page.locator(".lot b")).to_have_text("Lo-7")
        expect_dialog_count(page)
        pieces, verdict = page.locator(".stat b").first, page.locator("#result .verdict")
        capture_pieces(page, 4, pieces)
        for picture in *page.locator("#result .head img").all(), page.locator(".live-view img"):
            expect(picture).not_to_have_js_property("naturalWidth", 0)
        tap(page, make_grade_key_selector("3rd"))
        expect(verdict).to_have_text("3rd")
        tap(page, "#recent button:nth-child(3)", "2nd")
        expect_dialog_count(page)
        capture_pieces(page, 1, pieces, before=4)
        tap(page, "Undo")
        expect(verdict).to_have_text("Undone")
        tap(page, ".lot", "End lot")
        expect(pieces).to_have_text("0")
        run_cork("pull", pulled, *cable)
    expect(page.locator("#result")).to_contain_text("does not answer")

    report = run_cork("report", pulled, "-o", tmp_path / "lot.html", "--json").record
    assert (report["lot"], report["pieces"], report["missing"]) == ("Lo-7", 4, 0)
    assert (report["grades"]["2nd"], report["grades"]["3rd"]) == (1, 1)
    assert report["corrected"] + report["settled"] == 2
    assert len(next(pulled.glob("*/corrected.txt")).read_text("utf-8").split()) == 2


def test_correction_applies_to_piece_displayed_at_pointer_down(visit, rig):
    feed_pieces(rig)
    with serve_panel(rig) as server:
        page = visit(server.url)
        page.evaluate(DISABLE_TAP_TIMEOUT)
        find_control(page, make_grade_key_selector("Superior")).hover()
        page.mouse.down()
        feed_pieces(rig)
        page.mouse.up()
        expect(page.locator("#recent button").nth(1)).to_have_text("Superior")
    assert [piece.correction for piece in rig.get_snapshot().recent] == [None, "Superior"]


def test_take_back_reverts_correction_and_undo_with_samples(visit, rig):
    (result,) = feed_pieces(rig)
    wrong = "Flor" if result["grade"] != "Flor" else "Extra"
    with serve_panel(rig) as server:
        page = visit(server.url)
        verdict = page.locator("#result .verdict")
        original_label = verdict.inner_text()
        for mistake, label in (make_grade_key_selector(wrong), wrong), ("Undo", "Undone"):
            tap(page, mistake)
            expect(verdict).to_have_text(label)
            tap(page, "Take back")
            expect(verdict).to_have_text(original_label)
    assert not any(rig.get_snapshot().samples.values())


def test_undo_run_spares_moved_sample_and_take_back_names_grade(visit, rig):
    feed_pieces(rig)
    rig.execute(requests.UndoPiece(rig.get_snapshot().recent[0].id))
    rig.execute(requests.Teach("Flor"))
    feed_pieces(rig, 3)
    rig.execute(requests.CorrectPiece(rig.get_snapshot().recent[0].id, "Extra"))
    with serve_panel(rig) as server:
        page = visit(server.url)
        expect(page.locator("#grades")).to_contain_text("Undo run")
        expect(page.locator("#grades")).not_to_contain_text("Take back")
        tap(page, "#grades button:text-is('Undo run')")
        expect(page.locator("dialog")).to_contain_text("Flor that will be removed: 2")
        tap(page, "Undo run", "#grades button:text-is('Take back')")
        expect(page.locator("dialog")).to_contain_text("Flor that will come back: 2")
    samples = rig.get_snapshot().samples
    assert (samples["Flor"], samples["Extra"]) == (0, 1)


def test_pin_dialog_offers_languages(visit, rig):
    with serve_panel(rig, pin="2468") as server:
        page = visit(server.url)
        tap(page, ".segmented [lang=es]")
        expect(page.locator("html")).to_have_attribute("lang", "es")
        expect(page.locator("dialog input")).to_be_visible()


def test_ended_lot_change_requires_confirmation(visit, rig):
    rig.execute(requests.StartLot("7"))
    feed_pieces(rig)
    rig.execute(requests.EndLot())
    with serve_panel(rig) as server:
        page = visit(server.url)
        tap(page, ".lot", "7", "Start lot")
        expect(page.locator("dialog.compact")).to_contain_text("used before (pieces: 1)")
        tap(page, "Begin a new lot", ".list-button:has-text('As received')")
        expect_dialog_count(page)
        tap(page, "#recent button", "Undo")
        expect(page.locator("dialog.compact")).to_contain_text("lot 7, which has ended")
        tap(page, "Cancel")
        assert not rig.get_snapshot().recent[0].undone
        tap(page, "Undo", "Change the lot")
        expect(page.locator("dialog .verdict")).to_have_text("Undone")
    assert rig.get_snapshot().lot.origin == "received"


def test_confirm_dialog_updates_counts_and_keeps_its_target(visit, rig, model_blobs):
    rig.execute(requests.Flash(model_blobs["simple"]))
    rig.execute(requests.StartLot("7"))
    with serve_panel(rig) as server:
        page = visit(server.url)
        tap(page, ".lot")
        feed_pieces(rig, 2)
        expect(page.locator("dialog")).to_contain_text("Pieces: 2.")
        rig.execute(requests.EndLot())
        expect_dialog_count(page)
        tap(page, "Menu", ".list-button:has-text('Previous model')")
        flashed = rig.execute(requests.Flash(model_blobs["neural"])).model
        tap(page, "Go back")
        expect(page.locator("#toast.error")).to_be_visible()
    assert rig.get_snapshot().product.model == flashed


def test_recent_pieces_scroll_to_newest(visit, rig):
    feed_pieces(rig, 12)
    with serve_panel(rig) as server:
        row = visit(server.url, PHONE).locator("#recent")
        expect(row.locator("button")).to_have_count(12)
        assert row.evaluate("(row) => { row.scrollLeft = 200; return row.scrollLeft; }") == 200
        feed_pieces(rig)
        expect(row).to_have_js_property("scrollLeft", 0)


def test_menu_uncopied_count_clears_after_export(visit, rig, tmp_path):
    feed_pieces(rig, 2)
    with serve_panel(rig) as server:
        page = visit(server.url)
        tap(page, "Menu")
        expect(page.locator("dialog")).to_contain_text("not yet copied: 2")
        rig.export(tmp_path)
        expect(page.locator("dialog")).to_contain_text("every piece is copied")


def test_bin_stepper_counts_rapid_taps(visit, rig):
    with serve_panel(rig) as server:
        page = visit(server.url)
        tap(page, "Menu", ".list-button:has-text('Bins')")
        pending_routes = []
        page.route("**/api/set_bins*", lambda route: pending_routes.append(route), times=1)
        tap(page, *["Higher bin for Flor"] * 4)
        with page.expect_response(lambda response: ":5}" in (response.request.post_data or "")):
            pending_routes[0].continue_()
    assert rig.get_snapshot().product.bins == (5, 2, 3)


def test_dialog_stack_survives_disconnect_and_follows_history(visit, rig):
    with serve_panel(rig) as server:
        page = visit(server.url)
        tap(page, ".product", "New product", ".list-button", "A", "b")
        page.route("**/api/**", lambda route: route.abort())
        feed_pieces(rig)
        expect(page.locator("#result")).to_contain_text("does not answer")
        page.unroute("**/api/**")
        expect(page.locator("#result .verdict")).to_be_attached()
        expect(page.locator("input")).to_have_value("Ab")
        for dialog_count in 2, 1, 0:
            page.go_back()
            expect_dialog_count(page, dialog_count)
        assert page.url == server.url


def test_product_creation_on_phone_in_portuguese_with_pin(visit, empty_rig):
    name = "<img src=x> {grade}"
    with serve_panel(empty_rig, pin="2468") as server:
        page = visit(server.url, PHONE)
        expect_dialog_count(page, 1)
        tap(page, "1", "Unlock")
        expect(page.locator("#toast")).to_contain_text("not the PIN")
        tap(page, *"2468", "Unlock")
        expect_dialog_count(page)
        tap(page, "Menu", "Português")
        expect(page.locator("html")).to_have_attribute("lang", "pt")
        tap(page, ".product", "Novo produto", "Remover 4ª", "Diâmetro (mm) 24 mm", *"30,5", "OK")
        expect_dialog_count(page, 2)
        tap(page, "Nome toque para escrever")
        page.keyboard.type(f"{name}\n")
        expect_dialog_count(page, 2)
        tap(page, "Criar produto")
        expect(page.locator(".product b")).to_have_text(name)
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    product = empty_rig.get_snapshot().product
    assert (product.name, product.diameter_um, product.grades[-1]) == (name, 30_500, "3ª")


def test_product_editor_keeps_samples_and_bins_of_renamed_grades(visit, empty_rig):
    empty_rig.execute(requests.CreateProduct("Disks", ("A", "B", "C"), 24_000, (1, 4, 7)))
    empty_rig.execute(requests.Teach("C"))
    feed_pieces(empty_rig, 2)
    empty_rig.execute(requests.Teach(None))
    with serve_panel(empty_rig) as server:
        page = visit(server.url)
        tap(page, ".product", "Change Disks")
        for opener, typed in ("Name Disks", "7"), ("C", "Z"), ("Add a grade", "N"):
            tap(page, opener, typed, "OK")
            expect_dialog_count(page, 2)
        tap(page, "Remove A", "Save")
        expect(page.locator(".product b")).to_have_text("7")
    snapshot = empty_rig.get_snapshot()
    assert (snapshot.product.grades, snapshot.product.bins[:2]) == (("B", "Z", "N"), (4, 7))
    assert (snapshot.samples["Z"], len(set(snapshot.product.bins))) == (2, 3)


def test_product_removal_is_reversible(visit, rig):
    rig.execute(requests.CreateProduct("Disks", ("A", "B"), 30_000))
    with serve_panel(rig) as server:
        page = visit(server.url)
        tap(page, ".product", "Change Cork", "Remove", "Remove")
        expect(page.locator("dialog .product-row")).to_have_count(1)
        expect_dialog_count(page, 1)
        tap(page, "Removed products", ".list-button")
        expect(page.locator(".product b")).to_have_text("Cork")
    assert rig.get_snapshot().model


def test_shutdown_requires_confirmation(visit, rig, tmp_path):
    off = tmp_path / "off"
    fake_shutdown = (sys.executable, "-c", f"open({str(off)!r}, 'w').close()")
    with serve_panel(rig, shutdown_command=fake_shutdown) as server:
        page = visit(server.url)
        tap(page, "Menu", "Shut down", "Cancel")
        expect_dialog_count(page, 1)
        assert not off.exists()
        tap(page, "Shut down", "Shut down")
        expect_dialog_count(page)
        expect(page.locator("#result")).to_contain_text("shutting down")
    assert off.exists()

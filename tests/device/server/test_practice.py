"""Calibration, the reference check and trays: the real station on the simulated camera."""

import threading
from contextlib import ExitStack

import pytest

from cork_device.calibration.procedure import CameraCalibrator
from cork_device.config import PinSettings, Settings, SignalSettings
from cork_device.simulation.practice import PracticeSource
from cork_shared.protocol import requests
from cork_shared.protocol.status import CALIBRATION_STEPS, CANCEL_STEP
from tests.support.panel import (
    PHONE,
    SCREEN,
    find_control,
    make_grade_key_selector,
    serve_panel,
    tap,
)
from tests.support.rigs import run_rig
from tests.support.stand_ins.fake_pi import wait_until

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.laptop
SETTINGS = Settings(signals=SignalSettings(10, 10), pins=PinSettings(bins=(20, 21, 22)))


@pytest.fixture
def start(visit, state_directory, practice_directory):
    def start_rig(photos):
        rig = stack.enter_context(
            run_rig(state_directory, PracticeSource(SETTINGS, practice_directory / photos))
        )
        rig.execute(requests.Flash((practice_directory / "model.cork").read_bytes()))
        return rig, visit(stack.enter_context(serve_panel(rig)).url)

    with ExitStack() as stack:
        yield start_rig


def calibrate_rig(rig):
    for step in CALIBRATION_STEPS:
        assert rig.execute(requests.Calibrate(step.name)).done


def capture_piece(rig):
    rig.execute(requests.Trigger(wait=False))
    wait_until(lambda: rig.get_snapshot().prompt == "turn")
    rig.execute(requests.Trigger(wait=False))
    wait_until(lambda: rig.get_snapshot().prompt != "turn")


def expect_step(page, number):
    expect(page.locator("dialog .instructions")).to_contain_text(f"Step {number} of")


def capture_both_heads(page):
    tap(page, "Capture")
    expect(page.locator("#prompt")).to_have_text("Turn it over")
    tap(page, "Capture")
    expect(page.locator("#prompt")).not_to_have_text("Turn it over")


def test_calibration_survives_reload_cancel_and_repeat(start):
    rig, page = start("pieces")
    tap(page, "Calibrate", "Ready", "Next")
    expect_step(page, 2)
    rig.execute(requests.Calibrate(CANCEL_STEP))
    expect(page.locator(".callout")).to_contain_text("has cancelled")
    expect_step(page, 1)
    tap(page, "Ready", "Next", "Ready")
    expect_step(page, 3)
    page.reload()
    tap(page, "Continue", "Previous step", "Repeat")
    expect_step(page, 3)
    tap(page, "Ready")
    expect_step(page, 4)
    tap(page, "Ready", *"24.1", "OK")
    expect(page.locator("dialog")).to_have_count(0)
    assert rig.get_snapshot().product.calibration and rig.get_snapshot().fault is None


def test_calibration_of_other_screen_is_cancelled_only_after_confirmation(start):
    rig, page = start("pieces")
    rig.execute(requests.Calibrate("focus"))
    tap(page, "Continue", "Back", "Cancel")
    expect(page.locator("dialog")).to_contain_text("another screen")
    assert rig.get_snapshot().calibration_step == "exposure"
    tap(page, "Stop calibrating")
    wait_until(lambda: rig.get_snapshot().calibration_step is None)


@pytest.mark.parametrize("viewport", [SCREEN, PHONE])
def test_unsure_piece_without_lot_is_listed_with_legible_reason(start, viewport):
    rig, page = start("pieces")
    page.set_viewport_size(viewport)
    calibrate_rig(rig)
    capture_piece(rig)
    expect(page.locator("#result .reason")).to_contain_text("not matched")
    size_px, is_cut_off = page.locator("#result .details").evaluate(
        "(box) => [parseFloat(getComputedStyle(box).fontSize),"
        " box.scrollHeight > box.clientHeight + 5]"
    )
    assert (size_px >= 14, is_cut_off) == (True, False)
    tap(page, "Unsure pieces")
    expect(page.locator("dialog .tile")).to_have_count(1)


def test_calibration_closed_during_last_step_stores_nothing(start, monkeypatch):
    rig, page = start("pieces")
    for step in CALIBRATION_STEPS[:-1]:
        rig.execute(requests.Calibrate(step.name))
    started, released, finish = (
        threading.Event(),
        threading.Event(),
        CameraCalibrator.calibrate_scale,
    )

    def finish_slowly(*arguments):
        started.set()
        released.wait(60)
        return finish(*arguments)

    monkeypatch.setattr(CameraCalibrator, "calibrate_scale", finish_slowly)
    tap(page, "Continue", "Ready", "OK")
    expect(page.locator("dialog")).to_have_count(1)
    assert started.wait(60)
    requested, do = threading.Event(), rig.execute
    monkeypatch.setattr(rig, "execute", lambda request: requested.set() or do(request))
    with page.expect_response(lambda response: CANCEL_STEP in (response.request.post_data or "")):
        tap(page, "Back")
        assert requested.wait(60)
        threading.Timer(0.3, released.set).start()
    assert (rig.get_snapshot().product.calibration, rig.get_snapshot().calibration_step) == (
        None,
        None,
    )


def test_reference_check_gates_grading_and_unsure_pieces_resolve(start):
    rig, page = start("pieces")
    calibrate_rig(rig)
    rig.execute(requests.StartLot("7"))
    capture_both_heads(page)
    expect(page.locator("#result .verdict")).to_have_text("Unsure")
    first = rig.get_snapshot().recent[0].id

    tap(page, "Menu", ".list-button:has-text('Check with reference corks')")
    for shown_count in range(5):
        expect(page.locator("#result")).to_contain_text(f"{shown_count} of 5")
        capture_piece(rig)
    expect(page.locator("dialog")).to_contain_text("The check passed")
    tap(page, "OK")
    assert rig.get_snapshot().references.due is None

    while first in [piece.id for piece in rig.get_snapshot().recent]:
        capture_piece(rig)
    assert rig.get_snapshot().recent[0].diameter_um == pytest.approx(24_000, abs=100)
    tap(page, "Unsure pieces", ".tile:last-child", "Extra")
    expect(page.locator("dialog")).to_have_count(1)
    assert rig.execute(requests.GetPiece(first)).final_grade == "Extra"


def test_teaching_collects_references_and_unsorted_pieces(start):
    rig, page = start("pieces")
    calibrate_rig(rig)
    for role in "Reference corks", "Unsorted":
        tap(page, "Teach", role)
        capture_both_heads(page)
        expect(page.locator(".stats")).to_contain_text(f"{role}: 1")
        tap(page, "Stop teaching")
    assert rig.get_snapshot().collected == {"reference": 1, "unsorted": 1}


def test_bin_without_pin_warns_until_fixed(start):
    rig, page = start("pieces")
    tap(page, "Menu", ".list-button:has-text('Bins')", "Higher bin for Superior")
    expect(page.locator("dialog").last).to_contain_text("has no pin")
    expect(page.locator("#notices")).to_contain_text("no pin")
    tap(page, "Lower bin for Superior")
    expect(page.locator("body")).not_to_contain_text("no pin")
    assert rig.get_snapshot().recent == ()


def test_tray_map_highlight_correct_undo_and_teach(start):
    rig, page = start("trays")
    tap(page, ".product", "Change Cork", "In trays", "Save")
    expect(page.locator("dialog")).to_have_count(1)
    tap(page, "Back", "Calibrate", "Ready", "Next", "Ready")
    expect_step(page, 3)
    tap(page, "Ready")
    expect(page.locator("dialog")).to_have_count(0)

    capture_both_heads(page)
    expect(page.locator("button.cork")).to_have_count(14)
    expect(page.locator(".cork.reference")).to_have_count(5)
    expect(page.locator(".tray-image img")).not_to_have_js_property("naturalWidth", 0)
    corks = [cork for cork in rig.get_snapshot().tray.corks if cork.piece]
    flor = [cork.place for cork in corks if cork.piece.final_grade == "Flor"]
    expect(page.locator(".picker-step h2")).to_have_text("Leave these in")
    tap(page, "Bin 1")
    expect(page.locator(".cork.highlighted")).to_have_count(len(flor))
    tap(page, f"{flor[0]} Flor", "Superior")
    expect(find_control(page, f"{flor[0]} Superior")).to_be_visible()

    page.keyboard.press("Space")
    expect(page.locator(".cork.picked")).to_have_count(len(flor) - 1)
    rig.execute(requests.StartLot("Bale 2"))
    page.reload()
    expect(page.locator(".picker-step h2")).to_have_text("Bin 2")
    expect(page.locator(".cork.picked")).to_have_count(len(flor) - 1)

    tap(page, "Undo tray", "Undo tray")
    expect(page.locator(".cork.undone")).to_have_count(14)
    tap(page, "Teach", "Extra")
    capture_both_heads(page)
    expect(page.locator(f"{make_grade_key_selector('Extra')} span")).to_have_text("14")

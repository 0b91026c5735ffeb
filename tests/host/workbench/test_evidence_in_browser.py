"""A watched directory, and what a lot's stored photos are used for."""

import pytest

from cork_host import journal
from cork_host.grading.watch import DirectoryWatcher
from cork_host.lots.evidence import prune_photos
from cork_host.lots.rendering import list_lots
from cork_host.product.corrections import correct_pieces
from cork_host.synthetic.trays import write_tray
from cork_host.workspace.store import open_store
from tests.support.browser import launch_chromium
from tests.support.command_line import run_cork
from tests.support.phone import create_workspace, serve_with_phone
from tests.support.trays import render_tray
from tests.support.workbench import LAPTOP, click
from tests.support.workbench_client import WorkbenchClient

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.laptop


def test_poll_waits_until_file_is_whole(tmp_path):
    first, second = (path.read_bytes() for path in write_tray(tmp_path / "old", render_tray()))
    times = iter(range(0, 1000, 2))
    watcher = DirectoryWatcher(tmp_path, lambda: next(times))

    def poll_repeatedly(count):
        return [item for _ in range(count) for item in watcher.poll()]

    (tmp_path / "1.jpg").write_bytes(first)
    (tmp_path / "2.jpg").write_bytes(second[: len(second) // 2])
    assert poll_repeatedly(3) == []
    (tmp_path / "2.jpg").write_bytes(second)
    (tmp_path / "3.jpg").write_bytes(b"")
    tray, error = poll_repeatedly(10)
    assert tray.files.files == (str(tmp_path / "1.jpg"), str(tmp_path / "2.jpg"))
    assert (len(tray.scene.pieces), error.file) == (19, str(tmp_path / "3.jpg"))


def test_watched_lot_is_corrected_regraded_and_pruned(model, tmp_path):
    root = create_workspace(tmp_path / "work", model)
    (inbox := tmp_path / "inbox").mkdir()
    with serve_with_phone(root) as url, launch_chromium() as browser:
        page = browser.new_context(viewport=LAPTOP).new_page()
        page.goto(f"{url}#/lots")
        click(page, "Watch a folder")
        page.get_by_label("The folder that").fill(str(inbox))
        page.get_by_label("Name of the lot").fill("Bale")
        page.get_by_label("Name of the lot").press("Enter")
        expect(page.get_by_text("Waiting for new photos")).to_be_visible()
        write_tray(inbox / "scan", render_tray())
        expect(page.locator("dialog .cork")).to_have_count(19, timeout=120_000)
        page.screenshot(path=tmp_path / "watch.png")
        click(page, "Stop")
        page.goto(f"{url}#/lots/Bale")
        expect(page.get_by_text("Stored photos")).to_be_visible()
        page.screenshot(path=tmp_path / "photos.png")

    with open_store(root) as store:
        piece_id = store.select_pieces("status != 'refused'")[0].id
    for grade in "Flor", "Extra":
        correct_pieces(root, [piece_id], grade)
        assert [path.parent.name for path in root.glob("Cork/*/lot-*")] == [grade] * 2
    journal.undo_entry(root, journal.get_latest_entries(root)[0].id)
    assert [path.parent.name for path in root.glob("Cork/*/lot-*")] == ["Flor"] * 2

    run_cork("regrade", model, root, "--lot", "Bale")
    old, new = list_lots([root])
    assert (new["lot"], new["pieces"], new["grades"]) == ("Bale v2", 19, old["grades"])
    assert prune_photos(root, "Bale") == prune_photos(root, None, 1) == 0
    with serve_with_phone(root) as url, pytest.raises(AssertionError, match="the same photos"):
        WorkbenchClient(url).post("/lots/prune", lot="Bale")
    run_cork("remove", root, "--lot", "Bale v2")
    assert prune_photos(root, "Bale") == sum(path.stat().st_size for path in inbox.iterdir())
    assert "not stored" in run_cork("regrade", model, root, "--lot", "Bale", status=1).stderr

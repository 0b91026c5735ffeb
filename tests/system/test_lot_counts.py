"""The panel, the report and `cork grade --lot` count the same photos alike."""

import shutil

import pytest
from PIL import Image

from cork_host.sync.pull import pull
from cork_shared.protocol.requests import Flash, SetTrays, StartLot, Teach
from tests.support.command_line import run_cork
from tests.support.rigs import connect_client, feed_pieces, make_line, run_rig

pytestmark = pytest.mark.laptop


def test_lot_counts_skip_refused_tray_and_refusal_while_teaching(
    state_directory, reference_inputs, tmp_path
):
    model, photos = reference_inputs / "matched.cork", tmp_path / "trays"
    photos.mkdir()
    for side, path in zip("ab", sorted((reference_inputs / "trays").iterdir()), strict=False):
        shutil.copy(path, photos / f"1_{side}{path.suffix}")
        with Image.open(path) as image:
            (image if side == "a" else Image.new("RGB", image.size)).save(photos / f"0_{side}.png")

    with run_rig(state_directory, photos) as rig:
        for request in Flash(model.read_bytes()), SetTrays(True), StartLot("7"):
            rig.execute(request)
        assert feed_pieces(rig, 2)[0]["status"] == "refused"
        rig.execute(Teach("Extra"))
        assert feed_pieces(rig)[0]["status"] == "refused"
        counts = rig.get_snapshot().counts
        pull(connect_client(make_line(rig)).log, tmp_path / "from rig")
    run_cork(
        "grade", model, photos, "--lot", "7", "--into", tmp_path / "from photos", "--json", status=1
    )

    assert (counts.total, counts.refused) == (6, 0)
    for name in "from rig", "from photos":
        report = run_cork("report", tmp_path / name, "-o", tmp_path / "lot.html", "--json").record
        assert (report["pieces"], report["refused"], report["grades"]) == (6, 0, counts.grades)

"""A physical cork counts once in a lot, and is found again, from photos and on the rig."""

import numpy as np
import pytest
from PIL import Image

from cork_device.storage.database import get_log_path
from cork_host.grading.batch import GradingOptions, LotTarget, grade_pieces
from cork_host.grading.tracing import trace_files
from cork_host.lots import edits
from cork_host.lots.rendering import ReportOptions, render_report
from cork_host.lots.repository import open_repository
from cork_host.product.directory import create_product
from cork_host.product.importer import add_photos
from cork_host.sync.exports import open_export
from cork_host.sync.pull import pull
from cork_host.synthetic import make_piece
from cork_shared.core.model import load_model
from cork_shared.photos.discovery import find_pieces
from cork_shared.pipeline import Grader
from cork_shared.protocol import requests
from tests.support.rigs import feed_pieces, run_rig
from tests.support.trays import render_tray


def write_corks(directory, seeds, showing=0, transform=lambda frame, side: frame):
    directory.mkdir()
    for seed in seeds:
        for side, frame in zip("ab", make_piece(2, seed, showing=showing), strict=True):
            Image.fromarray(transform(frame, side)).save(
                directory / f"{seed}_{side}.jpg", quality=92
            )
    return directory


@pytest.fixture
def grade_into(tmp_path, model_blobs):
    grader = Grader(load_model(model_blobs["scaled"]))

    def grade_directory(lot, directory):
        options = GradingOptions(lot=LotTarget(lot, tmp_path / "lots"))
        stored = grade_pieces(grader, find_pieces([directory]), options).kept
        return stored.added_count, stored.duplicate_count

    return grade_directory


def get_counts(root, lot):
    with open_repository([root]) as repository:
        counts = repository.get_pieces(repository.find_lot(lot)).summary.counts
        return counts.piece_count, counts.refused_count, counts.repeat_count


@pytest.mark.parametrize("divisor", [4, 255], ids=["dark", "no head"])
def test_later_reading_replaces_refusal(tmp_path, grade_into, divisor):
    darkened = write_corks(
        tmp_path / "1", [1], 0, lambda f, side: f // divisor if side == "b" else f
    )
    grade_into("A", darkened)
    assert get_counts(tmp_path / "lots", "A") == (1, 1, 0)
    rotated = write_corks(tmp_path / "2", [1, 2], 1, lambda frame, _: np.rot90(frame))
    assert grade_into("A", rotated) == (1, 1)
    assert get_counts(tmp_path / "lots", "A") == (2, 0, 1)


def test_join_counts_common_corks_once_until_separated(tmp_path, grade_into):
    root = tmp_path / "lots"
    grade_into("A", write_corks(tmp_path / "1", [1, 2]))
    grade_into("B", write_corks(tmp_path / "2", [2, 3], showing=1))
    assert render_report([root], ReportOptions(["A", "B"])).facts["pieces"] == 3
    assert edits.join_lots(root, "A", "B").values["count"] == 1
    assert get_counts(root, "A") == (3, 0, 1)
    with open_repository([root]) as repository:
        part_id = repository.find_lot("A").part_ids[-1]
    edits.separate_part(root, "A", part_id)
    assert get_counts(root, "A") == get_counts(root, "B") == (2, 0, 0)


def test_rig_counts_once_and_pulled_lot_is_traced(tmp_path, state_directory, model_blobs):
    photos, root = write_corks(tmp_path / "photos", [1, 2]), tmp_path / "pulled"
    with run_rig(state_directory, photos, links_repeats=True) as rig:
        rig.execute(requests.Flash(model_blobs["scaled"]))
        rig.execute(requests.StartLot("7"))
        feed_pieces(rig, 3)
        status = rig.get_snapshot()
        assert (status.counts.total, status.counts.seen_before) == (2, 1)
        assert [piece.seen_before for piece in status.recent] == [True, False, False]
        rig.execute(requests.UndoPiece(status.recent[-1].id))
        counts = rig.get_snapshot().counts
        assert (counts.total, counts.seen_before) == (2, 0)
    with open_export(get_log_path(state_directory)) as export:
        pull(export, root, quick=True)
    returned = write_corks(tmp_path / "returned", [1, 2, 3], showing=1)
    (returned / "2_a.jpg").unlink()
    traces = [cork.trace for cork in trace_files(root, find_pieces([returned]))]
    expected_ids = [status.recent[0].id, status.recent[1].id, None]
    assert [trace and trace.piece_id for trace in traces] == expected_ids


def test_add_photos_leaves_out_corks_of_a_tray_shown_again(tmp_path):
    (tmp_path / "root").mkdir()
    product = create_product(tmp_path / "root", "Cork", "24")

    def add_tray(name, **options):
        (tmp_path / name).mkdir()
        for side, frame in zip("ab", render_tray(**options).frames, strict=True):
            Image.fromarray(frame).save(tmp_path / name / f"{name}_{side}.jpg", quality=92)
        return add_photos(product, tmp_path / name, first_grades=["A", "B"]).values["count"]

    assert add_tray("first", empty=(7,)) == 18
    assert add_tray("second") == 1

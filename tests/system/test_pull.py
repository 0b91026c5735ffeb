"""Teaching, and bringing samples and the log to the laptop."""

import shutil
import time
from dataclasses import replace

import numpy as np
import pytest

from cork_device.clock import Clock
from cork_device.runtime import samples
from cork_host.lots.repository import open_repository
from cork_host.sync.exports import find_exports
from cork_host.sync.pull import pull
from cork_host.workspace.store import open_store
from cork_shared.core.errors import CorkError, RequestRejectedError, RigError
from cork_shared.photos.discovery import find_pieces, read_frames
from cork_shared.pipeline import detect_head_rois, measure_piece
from cork_shared.protocol.requests import (
    CorrectPiece,
    CreateProduct,
    EndLot,
    Flash,
    Rollback,
    StartLot,
    Teach,
    Trigger,
    UndoPiece,
    UndoRun,
)
from tests.support.faulty_line import FAULTS, inject_fault_at
from tests.support.pulling import map_sample_directories, pull_export, pull_from_rig, teach_samples
from tests.support.rigs import connect_client, feed_pieces, make_line, run_rig


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "laptop" / "pulled"


def integers(frames):
    return [
        h.values
        for each in samples.list_feature_configs(24_000)
        for h in measure_piece(frames, each)
    ]


def test_a_pulled_sample_is_a_crop_with_the_same_integers(empty_rig, photos, folder):
    teach_samples(empty_rig, "Extra", 3)
    pull_from_rig(empty_rig, folder)
    pulled = find_pieces([folder])
    for original, sample in zip(find_pieces([photos])[:3], pulled, strict=True):
        frames, crops = read_frames(original), read_frames(sample)
        assert integers(crops) == integers(frames)
        assert crops[0].size < frames[0].size / 2


@pytest.mark.parametrize("kind", ["grey", "both heads in one frame", "crop too tight"])
def test_any_fit_piece_makes_a_faithful_sample(kind, photos, tmp_path, monkeypatch):
    frames = read_frames(find_pieces([photos])[0])
    if kind == "grey":
        frames = [np.ascontiguousarray(frame[..., 0]) for frame in frames]
    elif kind == "crop too tight":
        monkeypatch.setattr(samples.vision, "crop_head", lambda frame, _: frame[80:-80].copy())
    else:
        frames = [np.hstack(frames)]
    rois = detect_head_rois(frames)
    for side, picture in zip("ab", samples.encode_piece_sample(frames, rois, 24_000), strict=False):
        (tmp_path / f"piece_{side}.png").write_bytes(picture)
    assert integers(read_frames(*find_pieces([tmp_path]))) == integers(frames)


def test_an_unfit_frame_is_never_taught(state_directory, photos, tmp_path):
    from PIL import Image, ImageFilter

    blurred = tmp_path / "blurred"
    blurred.mkdir()
    for path in sorted((photos / "Flor").iterdir())[:2]:
        Image.open(path).filter(ImageFilter.GaussianBlur(5)).save(blurred / path.name)
    with run_rig(state_directory, blurred) as rig:
        rig.execute(Teach("Flor"))
        assert feed_pieces(rig)[0]["status"] == "refused"
        assert not any(rig.get_snapshot().samples.values())


def test_only_what_is_new_is_fetched(empty_rig, folder):
    teach_samples(empty_rig, "Flor", 3)
    assert empty_rig.get_snapshot().storage.unpulled_samples == 3
    assert pull_from_rig(empty_rig, folder).samples == 3
    assert empty_rig.get_snapshot().storage.unpulled_samples == 0
    line = make_line(empty_rig)
    assert pull(connect_client(line).log, folder).samples == 0
    assert line.byte_count < 1000
    teach_samples(empty_rig, "1st", 1)
    assert pull_from_rig(empty_rig, folder).datasets[0].samples["1st"] == 1
    assert (folder / "Cork/grades.txt").read_text() == "Flor\n1st\n"


def test_later_undos_and_corrections_reach_the_dataset(rig, folder):
    kept, regraded, dropped = teach_samples(rig, "Flor", 3)
    run = teach_samples(rig, "Superior", 2)
    pull_from_rig(rig, folder)

    assert rig.execute(UndoRun()) == 2
    with pytest.raises(RequestRejectedError, match="no teaching run"):
        rig.execute(UndoRun())
    rig.execute(UndoPiece(dropped))
    rig.execute(CorrectPiece(regraded, "Extra"))
    feed_pieces(rig)
    borderline = rig.get_snapshot().recent[0].id
    rig.execute(CorrectPiece(borderline, "Superior"))
    rig.execute(CorrectPiece(borderline, "Extra"))
    assert pull_from_rig(rig, folder).changed == 4
    assert map_sample_directories(folder) == {kept: "Flor", regraded: "Extra", borderline: "Extra"}
    assert set(map_sample_directories(folder / "Cork/.undone")) == {dropped, *run}
    assert (folder / "Cork/corrected.txt").read_text().split() == [borderline]
    assert (folder / "Cork/grades.txt").read_text().split() == ["Flor", "Extra"]
    assert rig.get_snapshot().samples == {"Flor": 1, "Extra": 2, "Superior": 0}


def test_the_users_own_changes_to_a_dataset_stand(empty_rig, folder):
    (folder / "cork").mkdir(parents=True)
    (folder / "cork/grades.txt").write_text("mine\n")
    moved, deleted, undone = teach_samples(empty_rig, "Flor", 3)
    dataset = pull_from_rig(empty_rig, folder).datasets[0].folder
    (dataset / "Extra").mkdir()
    for photo in list((dataset / "Flor").iterdir()):
        photo.unlink() if deleted in photo.name else photo.rename(dataset / "Extra" / photo.name)
    empty_rig.execute(UndoPiece(undone))
    pull_from_rig(empty_rig, folder)
    assert map_sample_directories(dataset) == {moved: "Extra"}
    assert (folder / "cork/grades.txt").read_text() == "mine\n"


def test_a_pull_cut_at_any_frame_resumes_and_counts_only_once_synced(empty_rig, tmp_path):
    wanted = dict.fromkeys(teach_samples(empty_rig, "Flor", 2), "Flor")
    for last in range(2, 100):
        folder = tmp_path / str(last)
        try:
            pull_from_rig(empty_rig, folder, lambda n, frame, last=last: [(0, frame)] * (n < last))
            break
        except RigError:
            arrived = len(map_sample_directories(folder)) if folder.exists() else 0
        assert empty_rig.get_snapshot().storage.unpulled_samples == 2 or arrived == 2
        source = connect_client(make_line(empty_rig)).log
        source.mark_saved = lambda *_: None
        assert pull(source, folder).samples == 2 - arrived
        assert map_sample_directories(folder) == wanted
    assert last > 8


@pytest.mark.parametrize("fault", FAULTS)
def test_a_trigger_never_grades_twice_nor_a_rollback_swap_back(rig, model_blobs, fault):
    for number in range(8):
        line, before = make_line(rig, inject_fault_at(number, FAULTS[fault])), rig.get_snapshot()
        client = connect_client(line)
        flashed = client.execute(Flash(model_blobs["simple"])).model
        assert client.execute(Trigger()).result["grade"]
        client.execute(Rollback())
        line.drain()
        assert rig.get_snapshot().counts.total == before.counts.total + 1
        assert rig.get_snapshot().product == replace(before.product, previous_model=flashed)


def test_any_names_stay_inside_the_folder(empty_rig, folder):
    empty_rig.execute(CreateProduct("../..", ["..", "/etc/x", "C:\\a", "CON"], 24_000))
    for grade in empty_rig.get_snapshot().product.grades:
        teach_samples(empty_rig, grade, 1)
    (dataset,) = pull_from_rig(empty_rig, folder).datasets
    assert list(folder.parent.iterdir()) == [folder]
    assert dataset.folder.parent == folder
    assert set(dataset.samples.values()) == {1}
    assert len(map_sample_directories(dataset.folder)) == 4


@pytest.mark.parametrize(
    "forge",
    [
        lambda entry: replace(entry, boot="../../escape"),
        lambda entry: replace(entry, seq=0),
        lambda entry: replace(entry, body=entry.body | {"product": ""}),
        lambda entry: replace(entry, body=entry.body | {"product": "a\0b"}),
        lambda entry: replace(entry, body=entry.body | {"setup": "../x"}),
    ],
)
def test_entries_that_no_rig_would_write_are_refused(empty_rig, folder, forge):
    teach_samples(empty_rig, "Flor", 1)
    source = connect_client(make_line(empty_rig)).log
    entries = source.entries
    source.entries = lambda span, **_: [(forge(entry), heads) for entry, heads in entries(span)]
    with pytest.raises(RigError, match="makes no sense"):
        pull(source, folder)
    assert [path.name for path in folder.parent.glob("*/[!.]*")] == ["log.sqlite"]
    assert list(folder.parent.iterdir()) == [folder]


def test_a_cloned_card_makes_a_second_rig_with_its_own_ids(tmp_path, photos, model_blobs, folder):
    with run_rig(tmp_path / "one", photos) as rig:
        rig.execute(Flash(model_blobs["scaled"]))
        taught = teach_samples(rig, "Flor", 1)
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    for name in "one", "two":
        with run_rig(tmp_path / name, photos) as rig:
            taught += teach_samples(rig, "Extra", 1)
            rig.execute(StartLot("7"))
            feed_pieces(rig, 2)
            pull_from_rig(rig, folder)
            pull_from_rig(rig, tmp_path / f"only-{name}")
    assert sorted(map_sample_directories(folder / "Cork")) == sorted(set(taught))
    with open_repository([folder, tmp_path / "only-one", tmp_path / "only-two"]) as catalogue:
        pieces = catalogue.store.select_pieces("true")
        assert all(catalogue.store.get_record(piece.id) for piece in pieces)
        assert (len(pieces), sum(piece.lot in catalogue.parts for piece in pieces)) == (7, 4)


def test_the_history_answers_for_each_piece(state_directory, photos, model_blobs, folder):
    with run_rig(state_directory, photos, clock=Clock(wall_clock=lambda: 0)) as rig:
        model_id = rig.execute(Flash(model_blobs["scaled"])).model.model_id
        rig.execute(StartLot("Fardo 7"))
        results = feed_pieces(rig, 3)
        third, second, _ = rig.get_snapshot().recent
        rig.execute(CorrectPiece(second.id, "Superior"))
        rig.execute(UndoPiece(third.id))
        rig.execute(EndLot())
        assert third.time_ms < 10**6
        pull_from_rig(rig, folder)
    with open_repository([folder]) as catalogue:
        store, (part,) = catalogue.store, catalogue.parts.values()
        pieces = store.select_pieces("true ORDER BY position")
        records = [store.get_record(piece.id) for piece in pieces]
        models = [store.get_setup(piece.setup).model for piece in pieces]
        first = pieces[0]
        time_ms, clock_trusted = store.correct_time(first.id, first.time_ms, first.clock_trusted)
        assert len(store.get_thumbnails(first.id)) == 2
    assert [(record.name, record.grade, record.confidence) for record in records] == [
        (result["piece"], result["grade"], result["confidence"]) for result in results
    ]
    assert [(p.correction, p.undone) for p in pieces[1:]] == [("Superior", False), (None, True)]
    assert {piece.lot for piece in pieces} == {part.id}
    assert {model.model_id for model in models} == {model_id}
    assert sum(map(sum, models[0].confusion)) == 18
    assert 0 < records[0].heads[1].values["entropy"] < 16 << 16
    # The rig thought it was 1970, until the laptop came.
    assert clock_trusted
    assert part.started_ms <= time_ms <= part.ended_ms
    assert abs(time_ms / 1000 - time.time()) < 3600


def test_a_stick_carries_the_same_and_its_receipt_comes_back(empty_rig, folder, tmp_path):
    wanted = dict.fromkeys(teach_samples(empty_rig, "Flor", 2), "Flor")
    stick = tmp_path / "stick"
    with pytest.raises(RequestRejectedError, match="plugged in"):
        empty_rig.export(stick)
    stick.mkdir()
    empty_rig.export(stick)
    assert empty_rig.get_snapshot().storage.unpulled_samples == 2
    pull_export(*find_exports(stick), folder)
    assert map_sample_directories(folder) == wanted

    teach_samples(empty_rig, "Flor", 1)
    exported = empty_rig.export(stick)
    assert empty_rig.get_snapshot().storage.unpulled_samples == 1
    assert pull_from_rig(empty_rig, folder).samples == 1

    exported.write_bytes(exported.read_bytes()[:20_000])
    with pytest.raises(CorkError, match="export it again"):
        pull_export(exported, tmp_path / "elsewhere")


def test_a_pull_does_not_mix_into_another_dataset(empty_rig, photos, tmp_path):
    mine = shutil.copytree(photos, tmp_path / "mine")
    with pytest.raises(CorkError, match="a folder of its own"):
        pull_from_rig(empty_rig, mine)
    assert not (mine / "log.sqlite").exists()


@pytest.mark.laptop
def test_a_quick_pull_gives_the_same_report_for_a_fraction_of_the_bytes(rig, folder, tmp_path):
    from cork_host.lots.rendering import ReportOptions, render_report

    teach_samples(rig, "Flor", 1)
    rig.execute(StartLot("Bale", "received"))
    feed_pieces(rig, 120)
    rig.execute(EndLot())
    quick, whole = make_line(rig), make_line(rig)
    assert pull(connect_client(quick).log, folder, quick=True).pieces == 121
    assert rig.get_snapshot().storage.unpulled_pieces == 121
    pull(connect_client(whole).log, tmp_path / "whole")
    assert quick.byte_count < whole.byte_count / 5
    options = ReportOptions(agreed=["at least 20% Flor"])
    page = render_report([folder], options).html
    assert page == render_report([tmp_path / "whole"], options).html
    # Both heads of each of three grades, and the examples of defects.
    assert page.count(b"data:image/jpeg") == 18

    assert pull_from_rig(rig, folder).samples == 1
    with open_store(folder) as store:
        assert all(store.get_thumbnails(piece.id) for piece in store.select_pieces("true"))

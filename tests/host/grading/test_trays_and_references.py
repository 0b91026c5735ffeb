import shutil

import pytest
from PIL import Image

from cork_host.dataset import layout, loader
from cork_host.dataset.layout import list_dataset
from cork_host.dataset.loader import measure_dataset
from cork_host.dataset.references import detect_reference_heads
from cork_host.grading.batch import GradingOptions, LotTarget, grade_pieces
from cork_host.grading.evaluation import evaluate_model
from cork_host.product.directory import create_product
from cork_host.product.importer import add_photos
from cork_host.synthetic import grade_names, make_piece
from cork_host.synthetic.trays import Board, make_tray, write_tray
from cork_host.training.dataset_training import TrainingOptions, save_training, train_model
from cork_host.training.model_file import open_grader
from cork_shared import trays
from cork_shared.core.errors import CorkError
from cork_shared.core.inputs import FeatureConfig
from cork_shared.photos.discovery import find_pieces, read_frames
from cork_shared.trays.tray import LOW_CONTRAST
from tests.host.conftest import SMALL_DATASET_OPTIONS
from tests.support import trays as support_trays
from tests.support.command_line import run_cork

GRADES = grade_names(3)
REFERENCES = [(grade, 900 + n) for n, grade in enumerate((0, 0, 1, 2, 2))]
SAMPLES = 6


def tray_of(pieces, seed):
    return make_tray([*pieces, *REFERENCES], Board(3, 4), (800, 600), seed, grades=3)


@pytest.fixture(scope="module")
def workshop(tmp_path_factory):
    """Read only: a tray of each grade, the reference corks alone, a mixed tray and a model."""
    folder = tmp_path_factory.mktemp("workshop")
    for grade, name in enumerate(GRADES):
        pieces = [(grade, 10 * grade + n) for n in range(SAMPLES)]
        write_tray(folder / "sorted" / name / f"tray{grade}", tray_of(pieces, grade))
    (folder / "refs").mkdir()
    for grade, seed in REFERENCES:
        for head, frame in zip("ab", make_piece(grade, seed, **SMALL_DATASET_OPTIONS), strict=True):
            Image.fromarray(frame).save(folder / "refs" / f"ref{seed}_{head}.png")
    write_tray(folder / "new" / "bale", tray_of([(n % 3, 500 + n) for n in range(SAMPLES)], 7))
    training = train_model(folder / "sorted", TrainingOptions(reference=folder / "refs"))
    save_training(training, folder / "m.cork", None)
    return folder


@pytest.fixture
def own(workshop, tmp_path):
    return shutil.copytree(workshop, tmp_path / "own")


@pytest.mark.parametrize("references", ["given", "in the dataset", "only in the trays"])
def test_a_tray_is_so_many_samples_less_the_references(own, references):
    if references == "in the dataset":
        (own / "refs").rename(own / "sorted" / "_reference")
    options = TrainingOptions(reference=own / "refs" if references == "given" else None)
    training = train_model(own / "sorted", options)
    assert training.trained.predictions.table.labels.tolist() == sorted([0, 1, 2] * SAMPLES)
    assert len(training.trained.model.references) == len(REFERENCES)
    assert training.refusals == []
    assert training.samples[0].sorted_piece.piece.id.startswith("tray0/")


def test_pieces_cut_from_a_tray_are_still_one_tray_in_whichever_folder(own):
    (tray,) = find_pieces([own / "new"])
    frames = read_frames(tray)
    (own / "refs").rename(own / "sorted" / "_reference")
    (own / "sorted" / "_unsorted").mkdir()
    for nth, found in enumerate(trays.find_tray(frames).corks):
        for head, frame, circle in zip("ab", frames, found.circles, strict=True):
            path = own / "sorted" / ("Flor", "_unsorted")[nth % 2] / f"t@{found.place}_{head}.png"
            Image.fromarray(trays.crop_cork(frame, circle)).save(path)
    measured = measure_dataset(
        list_dataset(own / "sorted"), FeatureConfig("robust"), include_unsorted=True
    )
    cut = [each.outcome for piece, (each, *_) in measured.corks_by_files.items() if "@" in piece.id]
    assert cut.count(None) == len(REFERENCES)
    assert [each.is_normalized for each in cut if each] == [True] * SAMPLES


FAINT_BOARD = Board(4, 5, proud_mm=6, colour=(175, 135, 90))


@pytest.mark.parametrize("cause", ["hardly stand out", "only 2 reference corks"])
def test_train_model_refuses_untrusted_tray_once(own, cause):
    if cause == "hardly stand out":
        photos = support_trays.render_tray(board=FAINT_BOARD)
    else:
        pieces = [*((0, 700 + index) for index in range(9)), *REFERENCES[:2]]
        photos = make_tray(pieces, Board(3, 4), (800, 600), 1, grades=3)
    write_tray(own / "sorted" / "Flor" / "untrusted", photos)
    training = train_model(own / "sorted", TrainingOptions(reference=own / "refs"))
    (refusal,) = training.refusals
    assert refusal.file.endswith("untrusted_a.jpg")
    assert cause in str(refusal)
    assert training.trained.blob == (own / "m.cork").read_bytes()


def test_add_photos_refuses_tray_with_faint_rims(tmp_path):
    write_tray(tmp_path / "upload" / "tray", support_trays.render_tray(board=FAINT_BOARD))
    (tmp_path / "workshop").mkdir()
    with pytest.raises(CorkError, match="no piece was added"):
        add_photos(create_product(tmp_path / "workshop", "Cork", "24"), tmp_path / "upload")
    assert detect_reference_heads(str(tmp_path / "upload" / "tray_a.jpg")).message == LOW_CONTRAST


def test_too_few_reference_corks_stop_training(own):
    for photo in sorted((own / "refs").iterdir())[4:]:
        photo.unlink()
    with pytest.raises(CorkError, match="fewer than 3 reference corks"):
        train_model(own / "sorted", TrainingOptions(reference=own / "refs"))


def test_the_corks_of_trays_count_towards_the_limit(own, monkeypatch):
    for module in layout, loader:
        monkeypatch.setattr(module, "MAX_DATASET_PIECES", 3 * SAMPLES - 1)
    with pytest.raises(CorkError, match="over the limit"):
        train_model(own / "sorted", TrainingOptions(reference=own / "refs"))
    for module in layout, loader:
        monkeypatch.setattr(module, "MAX_DATASET_PIECES", 3 * SAMPLES)
    assert train_model(own / "sorted", TrainingOptions(reference=own / "refs")).samples


def test_evaluating_scores_each_cork_of_a_tray(workshop):
    evaluation = evaluate_model(open_grader(workshop / "m.cork"), workshop / "sorted")
    assert (evaluation.metrics.piece_count, evaluation.training_piece_count) == (
        3 * SAMPLES,
        3 * SAMPLES,
    )


def test_grading_a_tray_gives_a_line_for_each_cork_and_a_map_that_is_no_photo(own):
    said = run_cork("grade", own / "m.cork", own / "new")
    assert said.stdout.count("reference cork\n") == len(REFERENCES)
    assert "bale: the camera is matched" in said.stdout
    assert (own / "new" / "bale.map.jpg").exists()
    records = run_cork("grade", own / "m.cork", *(own / "new").iterdir(), "--json").records
    assert len({each["piece"] for each in records}) == len(records) == SAMPLES + len(REFERENCES)
    assert {len(head) for each in records for head in each["heads"]} == {3}


def test_references_among_the_pieces_match_the_camera_and_get_no_grade(own):
    for head, frame in zip("ab", make_piece(0, 77, **SMALL_DATASET_OPTIONS), strict=True):
        Image.fromarray(frame).save(own / "refs" / f"piece_{head}.png")
    (own / "refs" / "mine").mkdir()
    for photo in list((own / "refs").glob("ref*")):
        photo.rename(own / "refs" / "mine" / photo.name)
    options = "--reference", own / "refs" / "mine", "--json"
    *references, piece = run_cork("grade", own / "m.cork", own / "refs", *options).records
    assert [each["status"] for each in references] == ["reference"] * len(REFERENCES)
    assert piece["grade"] == "Flor"
    assert piece["expected_changes"] < 0.1


def test_a_model_without_references_cannot_match_a_camera(workshop, model):
    ran = run_cork("grade", model, workshop / "new", "--reference", workshop / "refs", status=2)
    assert "taught no reference corks" in ran.error_line


def as_a_phone_names_them(folder):
    for number, photo in enumerate(sorted(folder.glob("*.jpg")), 9):
        photo.rename(folder / f"photo {number}.jpg")


def test_trays_need_not_be_renamed_to_be_taught_or_graded(own):
    grader, graded = open_grader(own / "m.cork"), []
    grade_pieces(grader, find_pieces([own / "new"]), GradingOptions(), show=graded.append)
    for folder in own / "new", *(own / "sorted" / grade for grade in GRADES):
        as_a_phone_names_them(folder)
    grade_pieces(grader, find_pieces([own / "new"]), GradingOptions(), show=graded.append)
    named, unnamed = ([(each["place"], each["grade"]) for each in tray.records] for tray in graded)
    assert named == unnamed
    training = train_model(own / "sorted", TrainingOptions(reference=own / "refs"))
    assert training.trained.blob == (own / "m.cork").read_bytes()
    assert evaluate_model(grader, own / "sorted").metrics.piece_count == 3 * SAMPLES


def test_a_lot_holds_each_cork_once_and_no_tray_that_was_refused_whole(own):
    for head in "ab":
        shutil.copy(own / "new" / "bale_a.jpg", own / "new" / f"one side twice_{head}.jpg")
    grader, options = open_grader(own / "m.cork"), GradingOptions(lot=LotTarget("7", own / "lots"))
    runs = [grade_pieces(grader, find_pieces([own / "new"]), options) for _ in range(2)]
    assert [(run.kept.added_count, run.counts["refused"]) for run in runs] == [(SAMPLES, 0), (0, 0)]
    listed = run_cork("lots", own / "lots", "--json").record
    assert (listed["lot"], listed["pieces"], listed["refused"]) == ("7", SAMPLES, 0)

import re
import shutil

import numpy as np
import pytest

from cork_host.dataset.feature_table import FeatureTable
from cork_host.scan3d.point_cloud import PointCloud
from cork_host.studies.photos import find_best_level, score_best_level
from cork_host.studies.scans import downsample_cloud
from cork_host.studies.trials import score_feature
from cork_host.synthetic import write_dataset, write_scan_dataset
from cork_host.synthetic.scans import Scanner
from cork_shared.feature_registry import DEPTH
from tests.support.command_line import run_cork


def select_records(study, records):
    return [record for record in records if record["study"] == study]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("photos"), 6, seed=1, grades=3, size=(320, 240))


def test_study_on_photos_reports_all_sections_and_usable_level(photos, tmp_path):
    records = run_cork("study", photos, "-o", tmp_path / "s.html", "--json").records
    assert (
        len({(record["name"], record["form"]) for record in select_records("texture", records)})
        == 18
    )
    assert len(select_records("threshold", records)) == 13
    assert {record["pieces"] for record in records} == {18}
    published, best = select_records("grey_level", records)
    assert published["confusion"] == select_records("threshold", records)[0]["confusion"]
    assert best["error"] < 0.2

    assert [record["k"] for record in select_records("neighbours", records)] == [10, 20, 49]
    holes, biggest = select_records("defect", records)
    assert biggest["error"] < holes["error"]
    classifiers = {record["name"]: record for record in select_records("classifier", records)}
    reported = {name: record["paper_error"] for name, record in classifiers.items()}
    # The percentages in the paper's text, which our copies of its matrices must give.
    expected_errors = {"neural": 0.7885, "kmeans": 0.6485, "knn": 0.6314, "modified-scaled": 0.6142}
    assert {name: reported[name] for name in expected_errors} == pytest.approx(
        expected_errors, abs=1e-4
    )
    paper = "--features", "published", "--method", "modified-scaled", "--no-report", "--json"
    trained = run_cork("train", photos, "-o", tmp_path / "paper.cork", *paper).record
    assert classifiers["modified-scaled"]["confusion"] == trained["confusion"]

    page = (tmp_path / "s.html").read_text(encoding="utf-8")
    assert re.findall(r'src="([^,"]*)', page) == ["data:image/svg+xml;base64"] * 6
    assert page.count("<caption>The paper&#39;s table") == 4
    assert f"--defect-grey {best['defect_grey']}" in page
    options = "--features", "published", "--defect-grey", best["defect_grey"], "--no-report"
    assert run_cork("train", photos, "-o", tmp_path / "m.cork", *options, "--json").records


def test_study_reports_bad_photo_and_continues(photos, tmp_path):
    dataset = shutil.copytree(photos, tmp_path / "R&D lot")
    next(dataset.glob("Flor/*_a.png")).write_bytes(b"")
    result = run_cork("study", dataset, status=1, cwd=tmp_path)
    assert re.fullmatch(r".*Flor.*_a\.png: .*empty.*\n", result.stderr)
    assert "Kapur-Sahoo-Wong" in result.stdout
    page = (tmp_path / "R&D lot.study.html").read_text(encoding="utf-8")
    assert "R&amp;D lot" in page
    assert "17 pieces" in page


@pytest.mark.parametrize(("name", "cause"), [("m.cork", ".html"), ("gone/s.html", "no such")])
def test_study_rejects_invalid_output_path(photos, tmp_path, name, cause):
    (tmp_path / "m.cork").write_bytes(b"model")
    result = run_cork("study", photos, "-o", tmp_path / name, status=2)
    assert not result.stdout
    assert cause in result.stderr
    assert (tmp_path / "m.cork").read_bytes() == b"model"


def test_study_on_scans_reports_all_sections(tmp_path):
    scans = write_scan_dataset(tmp_path / "d", 4, seed=1, grades=3, scanner=Scanner(spacing_mm=0.3))
    records = run_cork("study", scans, "-o", tmp_path / "s.html", "--json").records
    errors = {record["name"]: record["error"] for record in select_records("feature", records)}
    assert list(errors) == [feature.name for feature in DEPTH.features]
    assert errors["weighted_depth"] < 0.2 < errors["hole_area"]
    assert {record["name"] for record in select_records("head", records)} == {
        "best",
        "worst",
        "mean",
    }
    spacings = sorted({record["spacing_mm"] for record in select_records("resolution", records)})
    assert spacings == pytest.approx([0.3, 0.5, 0.8], abs=0.01)
    assert (tmp_path / "s.html").read_text(encoding="utf-8").count("<img") == 4
    features = {record["name"]: record for record in select_records("feature", records)}
    assert features["max_depth"]["paper_error"] == pytest.approx(0.8028, abs=1e-4)
    assert features["weighted_depth"]["paper_error"] == pytest.approx(0.5114, abs=1e-4)
    at_200 = [
        record["confusion"] for record in select_records("sweep", records) if record["x"] == 200
    ]
    assert at_200 == [features[f"max_depth_{kind}"]["confusion"] for kind in ("broad", "narrow")]


def test_downsample_cloud_keeps_every_third_point_and_profile():
    x, y = (axis.ravel() for axis in np.meshgrid(np.arange(30) / 10, np.arange(30) / 10))
    downsampled = downsample_cloud(PointCloud(x, y, x, None), 0.3)
    assert len(downsampled.x) == 100
    assert np.unique(downsampled.y) == pytest.approx(np.arange(10) * 0.3)


def make_feature_table(areas, labels):
    return FeatureTable.create(DEPTH, ["A", "B"], labels, areas)


def test_find_best_level_separates_grades():
    labels = np.arange(60) % 2
    areas = np.random.default_rng(1).integers(0, 1000, (60, 2, 256))
    areas[labels == 1, :, 100:121] += 2000
    assert 104 <= find_best_level(areas, labels) <= 116
    assert score_best_level(make_feature_table(areas, labels), areas).error == 0


def test_score_best_level_has_no_selection_bias():
    """Areas that are independent of the grade must give an error of about 50%."""
    labels = np.arange(30) % 2
    nested_errors, biased_errors = [], []
    for seed in range(20):
        areas = np.random.default_rng(seed).integers(0, 1000, (30, 2, 16)).repeat(16, axis=2)
        examples = make_feature_table(areas, labels)
        nested_errors.append(score_best_level(examples, areas).error)
        biased_errors.append(
            score_feature(examples, areas[..., find_best_level(areas, labels)]).error
        )
    assert np.mean(biased_errors) < 0.4
    assert np.mean(nested_errors) == pytest.approx(0.5, abs=0.07)

"""Tests of `cork measure`, `cork train` and `cork grade` on scans."""

import numpy as np
import pytest
from pytest import approx

from cork_host.scan3d import measure_scan
from cork_host.synthetic import write_scan_dataset
from cork_host.synthetic.faces import make_faces
from cork_host.synthetic.scans import Scanner, make_scans, write_3pi
from cork_shared.core.inputs import FeatureConfig
from cork_shared.feature_registry import SCAN
from tests.host.scan3d.test_point_cloud import encode_ply
from tests.support.command_line import run_cork

COARSE_SCANNER = Scanner(spacing_mm=0.3, window_mm=28)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scans")
    dataset = write_scan_dataset(directory / "sorted", 8, seed=1, grades=3, scanner=COARSE_SCANNER)
    result = run_cork("train", dataset, "-o", directory / "m.cork", "--no-report", "--json").record
    assert result["features"] == "scan"
    assert result["error"] < 0.2
    return directory / "m.cork"


def test_measure_reports_depth_and_intensity_features(tmp_path):
    write_3pi(tmp_path / "p_a.3pi", make_scans(3, 1, scanner=COARSE_SCANNER)[0])
    result = run_cork("measure", tmp_path, "--json")
    head = result.record
    assert not result.stderr
    assert set(head["features"]) == {feature.name for feature in SCAN.features}
    assert head["radius"] == approx(120, abs=2)


def test_grade_reads_both_formats_and_abstains_without_intensity(model, tmp_path):
    for side, scan in zip("ab", make_scans(1, 77, grades=3, scanner=COARSE_SCANNER), strict=True):
        points = scan[~np.isnan(scan[..., 2])]
        write_3pi(tmp_path / f"grabbed_{side}.3pi", scan)
        (tmp_path / f"cloud_{side}.ply").write_bytes(
            encode_ply("binary_little_endian", table=points)
        )
        (tmp_path / f"bare_{side}.ply").write_bytes(encode_ply("ascii", "xyz", points[:, :3]))
        (tmp_path / f"torn_{side}.3pi").write_text("#3PI\n1 2 3\n")
    results = run_cork("grade", model, tmp_path, "--json", status=1).records
    records_by_piece = {record["piece"]: record for record in results}
    assert records_by_piece["grabbed"]["grade"] == records_by_piece["cloud"]["grade"] == "Extra"
    assert records_by_piece["bare"]["status"] == "unsure"
    assert "torn_a.3pi: line 2" in records_by_piece["torn"]["reason"]


@pytest.mark.parametrize("kind", ["stopper", "disk"])
def test_measure_scan_matches_synthetic_pit_area(tmp_path, kind):
    scan = make_scans(3, 5, kind=kind)[0]
    write_3pi(tmp_path / "p.3pi", scan)
    features = measure_scan(tmp_path / "p.3pi", FeatureConfig("depth")).features
    true_depth_mm = make_faces(3, 5, kind, 7, pale=False)[0].depth_mm
    face = np.hypot(*(np.indices(true_depth_mm.shape) - 127.5)) <= 0.96 * 120
    assert 100 - features["depth_level_0"] == approx(
        100 * np.mean(true_depth_mm[face] >= 0.15), rel=0.08
    )
    assert features["shadow_area"] > 0

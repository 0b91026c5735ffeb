"""The 3D paper's studies: each feature alone, the head, the resolution and the guards of depth."""

from itertools import product
from pathlib import Path

import numpy as np

from cork_host.dataset.feature_table import FeatureTable, Integers
from cork_host.dataset.layout import LabeledPiece
from cork_host.dataset.samples import Sample
from cork_host.dataset.scenes import compute_piece_signature, require_scan_files
from cork_host.scan3d.detection import HeadPose, detect_head
from cork_host.scan3d.features import (
    compute_broad_depth,
    compute_narrow_depth,
    extract_depth_features,
    get_defect_depths,
)
from cork_host.scan3d.point_cloud import PointCloud, attach_file_to_errors, read_point_cloud
from cork_host.scan3d.relief import make_relief
from cork_host.studies import trials as papers
from cork_host.studies.trials import Study, StudySection, Trial, build_error_curve, score_feature
from cork_shared.core.inputs import AGGREGATIONS, FeatureConfig
from cork_shared.feature_registry import CELL_UM, DEPTH, GUARD_CELL_COUNT
from cork_shared.scene import PieceResult
from cork_shared.types import Head

FEATURES = tuple(feature.name for feature in DEPTH.features)
# The feature that the paper used for these two studies, and the one that it found best.
TRACKED_FEATURES = ("dark_deep_area", "weighted_depth")
COARSE_SPACINGS_UM = (200, 300, 500, 800)
# The paper's X. It lists the values up to 200, and its curve goes on from there.
GUARDS = {"at least X points": compute_broad_depth, "at most X points": compute_narrow_depth}
SWEEP = tuple(product((10, 25, 50, 100, 150, 175, 200, 250, 300, 400), GUARDS))
PAPER_RESULTS = {
    "dark_deep_area": papers.DARK_DEEP_BY_HEAD["mean"],
    "max_depth": papers.MAXIMUM_DEPTH,
    "max_depth_broad": papers.BROAD_DEPTH,
    "max_depth_narrow": papers.NARROW_DEPTH,
    "weighted_depth": papers.WEIGHTED_DEPTH,
    "depth_level_2": papers.SECOND_DEPTH_LEVEL,
}


def _measure_piece(sorted_piece: LabeledPiece, recipe: FeatureConfig) -> Sample:
    heads, values = zip(
        *(_measure_head(file, recipe) for file in require_scan_files(sorted_piece.piece)),
        strict=True,
    )
    return Sample(
        sorted_piece,
        np.array(values, np.int64),
        compute_piece_signature(PieceResult("measured", heads=heads)),
    )


def _measure_head(file: str, recipe: FeatureConfig) -> tuple[Head, list[int]]:
    """Return the head and its values: features, sweep, spacing, and coarser tracked features."""
    with attach_file_to_errors(file):
        cloud = read_point_cloud(Path(file))
        pose = detect_head(cloud, recipe.diameter_um / 1000)
        relief = make_relief(cloud, pose)
        head = Head(relief.circle, extract_depth_features(relief))
        depths = get_defect_depths(relief)
        values = [head.values[name] for name in FEATURES]
        values += [GUARDS[guard](depths, cell_count) for cell_count, guard in SWEEP]
        values.append(_estimate_spacing_um(cloud, pose))
        for spacing in COARSE_SPACINGS_UM:
            sparse = downsample_cloud(cloud, spacing / 1000 / pose.mm_per_unit)
            features = extract_depth_features(make_relief(sparse, pose))
            values += [features[name] for name in TRACKED_FEATURES]
    return head, values


def _estimate_spacing_um(cloud: PointCloud, pose: HeadPose) -> int:
    rim = pose.rim
    point_count = np.count_nonzero(rim.compute_distance(cloud.x, cloud.y) <= rim.radius)
    return round(1000 * pose.mm_per_unit * rim.radius * float(np.sqrt(np.pi / point_count)))


def downsample_cloud(cloud: PointCloud, spacing: float) -> PointCloud:
    """Return one point of `cloud` per square of side `spacing`, as a coarser scanner would."""
    # The small shift keeps a regular scan's points off the squares' edges.
    column, row = (np.floor((axis - axis[0]) / spacing + 0.03) for axis in (cloud.x, cloud.y))
    return cloud.select(np.unique(row * (np.ptp(column) + 1) + column, return_index=True)[1])


def _analyze_scans(examples: FeatureTable) -> list[StudySection]:
    features = {name: examples.values[..., index] for index, name in enumerate(FEATURES)}
    _, sweep_values, spacing_values = np.split(
        examples.values, np.cumsum([len(FEATURES), len(SWEEP)]), axis=2
    )
    return [
        StudySection(
            "feature",
            "Each 3D feature alone",
            "3D paper, section 4, and figures 8 and 9",
            "The paper found weighted_depth best and max_depth worst. The rows without its figure "
            "are ours, or are given there only in a chart.",
            [
                Trial(name, score_feature(examples, values), reported=PAPER_RESULTS.get(name))
                for name, values in features.items()
            ],
        ),
        StudySection(
            "head",
            "Best, worst or mean head",
            "3D paper, section 3.4",
            "A piece has two heads. The paper did best with their mean.",
            [
                Trial(
                    combine,
                    score_feature(examples, features[name], combine),
                    name,
                    reported=papers.DARK_DEEP_BY_HEAD[combine]
                    if name == TRACKED_FEATURES[0]
                    else None,
                )
                for combine in AGGREGATIONS
                for name in TRACKED_FEATURES
            ],
        ),
        _study_resolution(examples, features, spacing_values),
        _study_guard_sweep(examples, sweep_values),
    ]


def _study_guard_sweep(examples: FeatureTable, sweep_values: Integers) -> StudySection:
    reported = dict(zip(GUARDS, (papers.BROAD_DEPTH, papers.NARROW_DEPTH), strict=True))
    trials = [
        Trial(
            f"X = {cell_count}",
            score_feature(examples, sweep_values[..., index]),
            guard,
            {"x": cell_count},
            reported[guard] if cell_count == GUARD_CELL_COUNT else None,
        )
        for index, (cell_count, guard) in enumerate(SWEEP)
    ]
    return StudySection(
        "sweep",
        "Maximum depth over X",
        "3D paper, section 4, and figures 6 and 7",
        "Tilted faces spoiled the paper's maximum depth, so it tried two guards, on very dark "
        "points only. The depth must be reached by at least X points (figure 6), or shared by "
        "at most X (figure 7).",
        trials,
        build_error_curve(trials, "X, in points of 0.1 mm by 0.1 mm", "x"),
    )


def _study_resolution(
    examples: FeatureTable, features: dict[str, Integers], spacing_values: Integers
) -> StudySection:
    native_spacing_um = max(CELL_UM, int(np.median(spacing_values[..., 0])))
    coarser = np.split(spacing_values[..., 1:], len(COARSE_SPACINGS_UM), axis=2)
    by_spacing = {
        native_spacing_um: np.stack([features[name] for name in TRACKED_FEATURES], axis=2)
    }
    by_spacing |= {
        spacing_um: coarse_values
        for spacing_um, coarse_values in zip(COARSE_SPACINGS_UM, coarser, strict=True)
        if spacing_um > 1.2 * native_spacing_um
    }
    trials = [
        Trial(
            f"{spacing_um / 1000:.2f} mm",
            score_feature(examples, values[..., index]),
            name,
            {"spacing_mm": spacing_um / 1000},
            papers.DARK_DEEP_BY_HEAD["mean"] if spacing_um < 1.2 * CELL_UM and not index else None,
        )
        for spacing_um, values in by_spacing.items()
        for index, name in enumerate(TRACKED_FEATURES)
    ]
    return StudySection(
        "resolution",
        "Error against resolution",
        "3D paper, section 3.3, and figure 2",
        "The first row is the scans as they are; the others keep fewer of their points. "
        "The paper did best at its finest spacing, 0.1 mm.",
        trials,
        build_error_curve(trials, "mm between points", "spacing_mm"),
    )


SCAN_STUDY = Study(DEPTH.name, _measure_piece, _analyze_scans)

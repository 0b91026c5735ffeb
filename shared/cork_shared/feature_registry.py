"""The names, units and roles of all features. Importing it loads neither NumPy nor Numba."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import inf
from typing import Literal

from cork_shared.core.inputs import HAS_COLOR

__all__ = ["FEATURE_SETS", "Feature", "FeatureSet"]


@dataclass(frozen=True)
class Feature:
    """The name, unit and description of one feature, and how training treats it."""

    name: str
    unit: str
    description: str
    # Areas and energies are skewed; the ordinal and neural classifiers take their square root.
    is_sqrt_scaled: bool = False
    # The margin, in the feature's unit, by which an outlier limit exceeds the training range.
    margin: float = 0
    # The margin for a single defect in the best grade, whose largest tenth is not counted.
    best_grade_margin: float = 0
    # The best grade's limit stops here, unless it was trained with defects of about this size.
    best_grade_ceiling: float = inf
    # Even then, the best grade's limit never exceeds this.
    best_grade_max: float = inf
    # A grayscale photo cannot show it, so a model trained in color imputes the mean value.
    needs_color: bool = False
    # Another feature that a sorter would call by the same name. Reasons name only one of the two.
    synonym_of: str = ""

    @property
    def canonical_name(self) -> str:
        return self.synonym_of or self.name


@dataclass(frozen=True)
class FeatureSet:
    """A named set of features, and the role of each in training and grading."""

    name: str
    source: Literal["photo", "scan", "table"]
    features: tuple[Feature, ...]
    # The inputs of every classifier.
    base_features: tuple[str, ...]
    # Further inputs. The default method selects among these and `base_features`.
    candidate_features: tuple[str, ...] = ()
    # The default method's prior: equally weighted pairs of a feature and a way to combine the two
    # heads. Training departs from this blend as far as the samples support.
    prior_blend: tuple[tuple[str, str], ...] = ()
    # The features that a sorter would name, which are displayed beside a head.
    displayed_features: tuple[str, ...] = ()
    # Sizes of single defects, in mm. One well above the grade's training range makes a piece
    # unsure.
    defect_features: tuple[str, ...] = ()
    # Defects that only affect appearance: if too large for the best grade, they give the second.
    cosmetic_features: tuple[str, ...] = ()
    # Features that distinguish cork from other objects. A head far outside their training range is
    # unsure.
    novelty_features: tuple[str, ...] = ()
    # Features that rise with poorer cork. A head above their training range may be of no trained
    # grade.
    severity_features: tuple[str, ...] = ()

    def compute_ranking_score(self, heads: Sequence[Mapping[str, int]]) -> int:
        """Return a label-free score for one piece's `heads`, which rises as quality falls."""
        name = (self.severity_features or self.base_features)[0]
        return sum(head[name] for head in heads) // len(heads)

    def get_feature(self, name: str) -> Feature:
        return next(feature for feature in self.features if feature.name == name)


# The 2D paper's features, on the frame's own pixels.
PUBLISHED = FeatureSet(
    name="published",
    source="photo",
    features=(
        Feature(
            "defect_area", "%", "share of the face darker than the fixed level", is_sqrt_scaled=True
        ),
        Feature("contrast", "grey²", "co-occurrence contrast", is_sqrt_scaled=True),
        Feature("entropy", "bit", "co-occurrence entropy"),
        Feature("largest_defect", "passes", "5x5 erosions that clear the defects"),
        Feature(
            "hole_area", "%", "share of the face where the backdrop shows", is_sqrt_scaled=True
        ),
    ),
    base_features=("defect_area", "contrast", "entropy", "largest_defect"),
)


# The default features, measured on the normalized patch.
_BASE_FEATURES = (
    Feature("darkness", "%", "how dark the face is against its sound cork", margin=3),
    Feature("deep_darkness", "%", "how much of the face is nearly black"),
    Feature("irregular_darkness", "%", "darkness that is not in straight, parallel channels"),
    Feature(
        "relative_stain",
        "%",
        "share of the face that is greyer or greener, for how red the rest is",
        is_sqrt_scaled=True,
        needs_color=True,
    ),
)
_CANDIDATE_FEATURES = (
    Feature(
        "smooth_darkness",
        "%",
        "how dark the slightly blurred face is against the sound cork nearby",
        synonym_of="darkness",
    ),
    Feature(
        "smooth_irregular_darkness",
        "%",
        "smooth darkness that is not in straight, parallel channels",
        synonym_of="irregular_darkness",
    ),
    Feature("porosity", "%", "share of the face that is pores", is_sqrt_scaled=True),
    Feature("centre_porosity", "%", "porosity in the middle of the face", is_sqrt_scaled=True),
    Feature("rim_porosity", "%", "porosity near the rim", is_sqrt_scaled=True),
    Feature("pore_count", "pores", "number of separate pores"),
    Feature(
        "pore_width",
        "mm",
        "width of the largest pore, with its brown edge",
        synonym_of="largest_pore",
    ),
    Feature(
        "longest_channel",
        "mm",
        "length of the longest pore or channel, with its brown edge",
        synonym_of="longest_crack",
    ),
    Feature("largest_patch", "mm", "diameter of a disk with the area of the largest defect"),
    Feature("ragged_holes", "%", "edges of deep holes that are not part of straight channels"),
)
_DEFECT_FEATURES = (
    Feature(
        "largest_pore",
        "mm",
        "width of the widest defect",
        margin=0.7,
        best_grade_margin=0.55,
        best_grade_ceiling=2.75,
    ),
    Feature(
        "longest_crack",
        "mm",
        "length of the longest crack or channel",
        margin=2,
        best_grade_margin=5.5,
        best_grade_ceiling=20.5,
    ),
    Feature(
        "largest_hole",
        "mm",
        "diameter of the largest see-through hole",
        margin=1,
        best_grade_margin=1.5,
    ),
    Feature(
        "largest_chip",
        "mm",
        "how far the deepest chip reaches in from the rim",
        margin=2.5,
        best_grade_margin=3,
    ),
    Feature(
        "fine_crack",
        "mm",
        "length of the longest line that is finer than cork's own channels",
        margin=5,
        best_grade_margin=12,
        best_grade_ceiling=17,
        best_grade_max=20,
    ),
)
_NOVELTY_FEATURES = (
    Feature("redness", "%", "red against green", margin=10, needs_color=True),
    Feature("blueness", "%", "blue against green", margin=10, needs_color=True),
    Feature("blankness", "%", "share of the face with no grain", margin=10),
    Feature("concentricity", "%", "share of the pattern that is rings round the centre", margin=35),
    Feature(
        "coloured_ink",
        "%",
        "share of the face in a foreign colour",
        is_sqrt_scaled=True,
        margin=0.2,
        needs_color=True,
    ),
    Feature(
        "black_strokes",
        "%",
        "share of the face in fine black lines",
        is_sqrt_scaled=True,
        margin=0.2,
        needs_color=True,
    ),
    Feature(
        "stain",
        "%",
        "share of the face that is greyer or greener than the rest",
        margin=6,
        needs_color=True,
    ),
)
_STANDARD_FEATURES = tuple(
    Feature(
        f"standard_{feature.name}",
        feature.unit,
        f"{feature.description}, on the standard head",
        feature.is_sqrt_scaled,
    )
    for feature in map(PUBLISHED.get_feature, PUBLISHED.base_features)
)

ROBUST = FeatureSet(
    name="robust",
    source="photo",
    features=(
        *_BASE_FEATURES,
        *_CANDIDATE_FEATURES,
        *_DEFECT_FEATURES,
        *_NOVELTY_FEATURES,
        Feature("largest_worm_hole", "mm", "diameter of the largest worm hole"),
        *_STANDARD_FEATURES,
        PUBLISHED.get_feature("hole_area"),
        Feature(HAS_COLOR, "", "1, or 0 for a grey photo"),
    ),
    base_features=tuple(feature.name for feature in _BASE_FEATURES),
    candidate_features=tuple(
        feature.name
        for feature in _CANDIDATE_FEATURES + _DEFECT_FEATURES
        if feature.name != "fine_crack"
    ),
    displayed_features=(
        "darkness",
        "porosity",
        "pore_count",
        "pore_width",
        "longest_channel",
        "largest_chip",
        "stain",
    ),
    prior_blend=(
        ("smooth_darkness", "mean"),
        ("smooth_darkness", "mean"),
        ("smooth_darkness", "worst"),
        ("smooth_irregular_darkness", "mean"),
    ),
    defect_features=tuple(feature.name for feature in _DEFECT_FEATURES),
    cosmetic_features=("largest_pore",),
    novelty_features=tuple(feature.name for feature in _NOVELTY_FEATURES),
    severity_features=("darkness",),
)


# The 3D paper's best resolution. Every scan is resampled to it, so cell counts are areas.
CELL_UM = 100
# The lower bounds of depth levels 1 to 6, which the paper leaves open. Level 0 is defect-free cork;
# the steps widen as pits get rarer.
LEVEL_BOUNDS_UM = (150, 350, 650, 1100, 1700, 2400)
MIN_PIT_DEPTH_UM = LEVEL_BOUNDS_UM[0]
# Depths are capped, since a hole shows the table, whose distance says nothing about the cork.
MAX_DEPTH_UM = 6000
# The depth that is assumed for a pit that gave no laser return.
NO_RETURN_DEPTH_UM = 1000

# The 8-bit levels of a scan's normalized intensity image.
CORK_GRAY = 160
DARK_GRAY = 96
VERY_DARK_GRAY = 69

# The paper's best guard: 200 points, which is 2 mm².
GUARD_CELL_COUNT = 200
GUARD_SLICE_UM = 100

_DEPTH_LEVEL_FEATURES = tuple(
    Feature(
        f"depth_level_{level}", "%", f"share of the face {span} mm deep", is_sqrt_scaled=level > 0
    )
    for level, span in enumerate(
        (
            f"under {MIN_PIT_DEPTH_UM / 1000}",
            *(f"{a / 1000} to {b / 1000}" for a, b in pairwise(LEVEL_BOUNDS_UM)),
            f"over {LEVEL_BOUNDS_UM[-1] / 1000}",
        )
    )
)

DEPTH = FeatureSet(
    name="depth",
    source="scan",
    features=(
        Feature(
            "dark_deep_area",
            "%",
            "share of the face that is both dark and deep",
            is_sqrt_scaled=True,
            margin=2,
        ),
        Feature("max_depth", "mm", "depth of the deepest point", margin=0.3, best_grade_margin=0.5),
        Feature("max_depth_broad", "mm", "depth that 2 mm² of very dark cork reaches"),
        Feature("max_depth_narrow", "mm", "deepest very dark point at a depth that few share"),
        Feature("weighted_depth", "levels", "mean depth level, from 0 to 6", is_sqrt_scaled=True),
        *_DEPTH_LEVEL_FEATURES,
        Feature("rms_roughness", "mm", "root mean square of the depth"),
        Feature(
            "shadow_area", "%", "share of the face in pits that gave no return", is_sqrt_scaled=True
        ),
        Feature("hole_area", "%", "share of the face where the table shows", is_sqrt_scaled=True),
        Feature(
            "largest_hole",
            "mm",
            "diameter of the largest patch where the table shows",
            margin=1,
            best_grade_margin=1.5,
        ),
        Feature("warp", "mm", "height of the curve that levelling takes out", margin=0.12),
        Feature("raised_height", "mm", "how far cork stands above the levelled face", margin=0.12),
        Feature("face_diameter", "mm", "diameter of what was taken for the face", margin=0.5),
    ),
    base_features=("dark_deep_area", "weighted_depth", "max_depth_broad", "depth_level_2"),
    defect_features=("max_depth", "largest_hole"),
    novelty_features=("face_diameter",),
    severity_features=("dark_deep_area", "warp", "raised_height"),
)

# A laser has one color, and depth detects a hole better than an image does.
_NOT_FROM_INTENSITY = {
    # Scan models of format 1 have a guard on black strokes, so that feature stays.
    *(
        feature.name
        for feature in ROBUST.features
        if feature.needs_color and feature.name != "black_strokes"
    ),
    HAS_COLOR,
    "largest_worm_hole",
    "smooth_darkness",
    "smooth_irregular_darkness",
    *(feature.name for feature in DEPTH.features),
}
INTENSITY_FEATURES = tuple(
    feature for feature in ROBUST.features if feature.name not in _NOT_FROM_INTENSITY
)


def _filter_intensity_names(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for name in names if name not in _NOT_FROM_INTENSITY)


SCAN = FeatureSet(
    name="scan",
    source="scan",
    features=(
        *DEPTH.features,
        *INTENSITY_FEATURES,
        Feature("has_intensity", "", "1, or 0 if the picture had to be shaded from the depth"),
    ),
    base_features=(*DEPTH.base_features, *_filter_intensity_names(ROBUST.base_features)),
    defect_features=(*DEPTH.defect_features, *_filter_intensity_names(ROBUST.defect_features)),
    novelty_features=(
        *DEPTH.novelty_features,
        "has_intensity",
        *_filter_intensity_names(ROBUST.novelty_features),
    ),
    severity_features=DEPTH.severity_features,
)

SCAN_SETS = (SCAN, DEPTH)


FEATURE_SETS = {feature_set.name: feature_set for feature_set in (ROBUST, PUBLISHED, *SCAN_SETS)}

"""The features of a photo in an operator's words, for the notices that name one."""

from cork_shared.core.message import Message

_PUBLISHED_LABELS = {
    "defect_area": Message("the dark area"),
    "contrast": Message("the contrast"),
    "entropy": Message("the unevenness"),
    "largest_defect": Message("the largest defect"),
}
FEATURE_LABELS = {
    **_PUBLISHED_LABELS,
    **{f"standard_{name}": label for name, label in _PUBLISHED_LABELS.items()},
    "hole_area": Message("the area of holes"),
    "darkness": Message("the darkness"),
    "deep_darkness": Message("the darkness of deep defects"),
    "irregular_darkness": Message("the darkness of irregular defects"),
    "smooth_darkness": Message("the darkness"),
    "smooth_irregular_darkness": Message("the darkness of irregular defects"),
    "stain": Message("the stained area"),
    "relative_stain": Message("the stained area"),
    "porosity": Message("the porosity"),
    "centre_porosity": Message("the porosity in the middle"),
    "rim_porosity": Message("the porosity near the rim"),
    "pore_count": Message("the pore count"),
    "pore_width": Message("the widest pore with its brown edge"),
    "longest_channel": Message("the longest channel"),
    "largest_patch": Message("the size of the largest defect"),
    "ragged_holes": Message("the amount of ragged or round holes"),
    "fine_crack": Message("the longest fine crack"),
    "largest_pore": Message("the widest pore"),
    "longest_crack": Message("the longest crack"),
    "largest_hole": Message("the largest hole"),
    "largest_worm_hole": Message("the largest worm hole"),
    "largest_chip": Message("the deepest chip"),
    "redness": Message("the red tone"),
    "blueness": Message("the blue tone"),
    "blankness": Message("the area with no grain"),
    "concentricity": Message("the pattern of rings"),
    "coloured_ink": Message("the area of coloured ink"),
    "black_strokes": Message("the area of black print"),
    "dark_deep_area": Message("the dark and deep area"),
    "weighted_depth": Message("the mean depth"),
    "max_depth_broad": Message("the depth of broad defects"),
    "depth_level_2": Message("the area of shallow pits"),
    "has_colour": Message("the colour"),
}
UNIT_LABELS = {"pores": Message("pores"), "passes": Message("passes"), "grey²": Message("grey²")}

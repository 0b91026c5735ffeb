"""Detects the heads in a frame, checks their image quality and extracts integer features."""

from cork_shared.vision.detection.detector import crop_head, find_heads
from cork_shared.vision.detection.rim import Outline, outline
from cork_shared.vision.features.extract import measure, measure_head
from cork_shared.vision.quality.checks import rim_sharpness, unfit_reason
from cork_shared.vision.quality.descriptor import SAME_HEAD, likeness
from cork_shared.vision.quality.metrics import conditions

__all__ = [
    "SAME_HEAD",
    "Outline",
    "conditions",
    "crop_head",
    "find_heads",
    "likeness",
    "measure",
    "measure_head",
    "outline",
    "rim_sharpness",
    "unfit_reason",
]

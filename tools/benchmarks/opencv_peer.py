"""A baseline: the published features with OpenCV, for one head on a dark background."""

import cv2
import numpy as np

DEFECT_GRAY = 69
FACE_RADIUS_FACTOR = 0.96
LEVELS = np.arange(256)
SQUARED_DIFFERENCES = np.float32((LEVELS[:, None] - LEVELS) ** 2)
# Right, down, and down both ways.
NEIGHBOR_SLICES = [
    (np.s_[:, :-1], np.s_[:, 1:]),
    (np.s_[:-1], np.s_[1:]),
    (np.s_[:-1, :-1], np.s_[1:, 1:]),
    (np.s_[:-1, 1:], np.s_[1:, :-1]),
]


def measure(gray: np.ndarray) -> dict[str, float]:
    _, cork = cv2.threshold(gray, 0, 1, cv2.THRESH_BINARY | cv2.THRESH_OTSU)
    contours, _ = cv2.findContours(cork, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    min_length = max(map(len, contours)) // 10
    center, radius = cv2.minEnclosingCircle(
        np.concatenate([c for c in contours if len(c) > min_length])
    )
    face_radius = round(FACE_RADIUS_FACTOR * radius)
    square = cv2.getRectSubPix(gray, (2 * face_radius + 1,) * 2, tuple(map(round, center)))
    return compute_face_features(
        square, cv2.circle(np.zeros_like(square), (face_radius, face_radius), face_radius, 1, -1)
    )


def compute_face_features(square: np.ndarray, face: np.ndarray) -> dict[str, float]:
    counts = sum(
        cv2.calcHist([square[a], square[b]], (0, 1), face[a] & face[b], (256, 256), (0, 256) * 2)
        for a, b in NEIGHBOR_SLICES
    )
    probabilities = (counts + counts.T) / (2 * counts.sum())
    nonzero = probabilities[probabilities > 0]
    dark = face & (square < DEFECT_GRAY)
    dark_pixels, passes = cv2.countNonZero(dark), 0
    while cv2.hasNonZero(dark):
        dark, passes = cv2.erode(dark, np.ones((5, 5), np.uint8), borderValue=0), passes + 1
    return {
        "defect_area": 100 * dark_pixels / cv2.countNonZero(face),
        "contrast": float((probabilities * SQUARED_DIFFERENCES).sum()),
        "entropy": float(-(nonzero * np.log2(nonzero)).sum()),
        "largest_defect": passes,
    }

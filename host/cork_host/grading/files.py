"""Grading what each pair of files shows: a piece in photos or scans, or a whole tray."""

from cork_host.dataset.photo_stream import SceneFiles
from cork_host.dataset.scenes import explain_refusal
from cork_shared.camera_normalization.transform import CameraTransform
from cork_shared.pipeline import Grader, extract_features, grade_pieces
from cork_shared.scene import Scene


def grade_scene(grader: Grader, detected: SceneFiles, match: CameraTransform | None) -> SceneFiles:
    """Return `detected` graded, after measuring it through the camera transform `match`."""
    scene = grade_pieces(extract_features(detected.scene, grader, match), grader)
    return detected._replace(scene=scene.map_pieces(explain_refusal))


def count_trusted_pieces(scene: Scene) -> int:
    """Return how many pieces of the graded `scene` have no doubt that is due to their photos."""
    return sum(piece.status == "graded" or piece.is_ambiguous for piece in scene.pieces)

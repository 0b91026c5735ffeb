"""The pipeline's input from files: paired and decoded photos, and measured scans."""

from collections.abc import Callable
from dataclasses import replace

from cork_host.dataset import duplicates, thumbnails
from cork_shared import vision
from cork_shared.core.errors import CorkError, InputRejectedError
from cork_shared.core.inputs import PUBLISHED_DEFECT_THRESHOLD, FeatureConfig
from cork_shared.core.message import Message
from cork_shared.feature_registry import FEATURE_SETS
from cork_shared.photos.decoding import Photo, may_be_linear, open_photo
from cork_shared.photos.discovery import PieceFiles, is_scan, open_photos
from cork_shared.pipeline import NO_HEAD, FeatureExtractor, detect_pieces, extract_features
from cork_shared.scene import PieceResult, Scene
from cork_shared.trays.tray import detect_frame_heads
from cork_shared.types import Head
from cork_shared.vision.detection.tray import Detections
from cork_shared.vision.quality.checks import TOO_DARK
from cork_shared.vision.quality.zernike import compute_moments, encode_signature

DEFAULT_FEATURE_SETS = {"photo": "robust", "scan": "scan"}
LINEAR_LEVELS = Message(
    "the 16-bit picture has no colour profile and looks dark, as a linear scan does; "
    "save it as sRGB or with gamma 2.2, or else add light",
    id="photo.linear_scan",
)


PhotoOpener = Callable[[PieceFiles], tuple[Photo, ...]]


def compute_piece_signature(piece: PieceResult) -> bytes:
    """Return the bytes by which a model remembers that it was trained on the measured `piece`."""
    if piece.rois:
        return b"".join(encode_signature(compute_moments(*roi[:2])) for roi in piece.rois)
    return b"".join(map(duplicates.compute_scan_signature, piece.heads))


def encode_piece_thumbnail(piece: PieceResult) -> bytes:
    """Return a JPEG of both heads of the measured `piece`, side by side."""
    if piece.renderer:
        return thumbnails.encode_side_by_side(piece.renderer(thumbnails.THUMBNAIL_SIDE_PX))
    return thumbnails.encode_head_pair(
        [v.frame for v in piece.rois], [v.circle for v in piece.rois]
    )


def drop_traceback(refused: InputRejectedError) -> InputRejectedError:
    """Return a copy of the error without its traceback, which would keep the photos in memory."""
    return InputRejectedError(refused.message, refused.file)


def explain_refusal(piece: PieceResult) -> PieceResult:
    """Return `piece` with the likelier cause, if it is too dark and its file may be linear."""
    is_linear = piece.reason == TOO_DARK and piece.file and may_be_linear(piece.file)
    return replace(piece, reason=LINEAR_LEVELS) if is_linear else piece


def create_feature_config(
    source: str, features: str | None, diameter_um: int, defect_grey: int | None = None
) -> FeatureConfig:
    """Return the configuration for feature set `features`, or for the default one of `source`."""
    name = features or DEFAULT_FEATURE_SETS[source]
    if FEATURE_SETS[name].source != source:
        suitable_names = [
            feature_set.name
            for feature_set in FEATURE_SETS.values()
            if feature_set.source == source
        ]
        raise CorkError(
            f"the features '{name}' are not for {source}s; use {' or '.join(suitable_names)}"
        )
    if defect_grey and name != "published":
        raise CorkError("--defect-grey is for the published features; add --features published")
    return FeatureConfig(name, diameter_um, defect_grey or PUBLISHED_DEFECT_THRESHOLD)


def is_for_scans(recipe: FeatureConfig) -> bool:
    return FEATURE_SETS[recipe.feature_set].source == "scan"


def measure_file(file: str, recipe: FeatureConfig) -> list[Head]:
    """Return every head in `file` with its features, whether or not it is fit to grade."""
    if is_scan(file):
        from cork_host.scan3d import measure_scan

        return [measure_scan(file, recipe)]
    photo, layout = open_and_detect(file)
    heads = (vision.measure_head(photo.frame, circle, recipe) for circle in layout.heads)
    return [replace(head, circle=photo.to_file_coordinates(head.circle)) for head in heads]


def open_and_detect(file: str) -> tuple[Photo, Detections]:
    """Return the photo in `file` and its detected heads. Raises if there are none."""
    photo = open_photo(file)
    (layout,) = detect_frame_heads([photo.frame], [file])
    if not layout.heads:
        raise InputRejectedError(NO_HEAD, file)
    return photo, layout


def load_scene(
    files: PieceFiles, recipe: FeatureConfig | None = None, opener: PhotoOpener = open_photos
) -> tuple[Scene, tuple[Photo, ...]]:
    """Return the pieces that `files` show, and their photos. Scans need `recipe`, and are measured.

    Raises `InputRejectedError` only for a file that cannot be read.
    """
    if recipe and is_for_scans(recipe):
        return Scene((_measure_scans(files, recipe),)), ()
    photos = opener(files)
    frames, cameras = [photo.frame for photo in photos], [photo.camera for photo in photos]
    return detect_pieces(frames, files.files, cameras), photos


def measure_files(files: PieceFiles, recipe: FeatureConfig) -> PieceResult:
    """Return a single piece as its own camera saw it, or raise `InputRejectedError`."""
    scene, _ = load_scene(files, recipe)
    return extract_features(scene, FeatureExtractor(recipe)).require_piece()


def _measure_scans(piece: PieceFiles, recipe: FeatureConfig) -> PieceResult:
    from cork_host.scan3d.features import draw_relief, measure_relief
    from cork_host.scan3d.relief import read_relief

    reliefs = tuple(read_relief(file, recipe) for file in require_scan_files(piece))
    first, second = (measure_relief(relief, recipe) for relief in reliefs)
    if (first.circle, first.values) == (second.circle, second.values):
        message = Message(
            "both files hold the same scan; turn the piece over and scan the other head",
            id="scan.same_head",
        )
        raise InputRejectedError(message, piece.files[0])
    return PieceResult(
        "measured",
        heads=(first, second),
        renderer=lambda size_px: [draw_relief(relief, size_px) for relief in reliefs],
    )


def require_scan_files(piece: PieceFiles) -> tuple[str, ...]:
    if piece.error:
        raise piece.error
    for file in piece.files:
        if not is_scan(file):
            raise InputRejectedError(
                Message("not a 3D scan, where .3pi or .ply files are needed", id="scan.expected"),
                file,
            )
    if len(piece.files) < 2:
        # A damaged file, or one without a head, is the nearer cause.
        measure_file(piece.files[0], FeatureConfig("depth"))
        message = Message(
            "only one head was scanned; give both, as <piece>_a and <piece>_b", id="scan.one_head"
        )
        raise InputRejectedError(message, piece.files[0])
    return piece.files

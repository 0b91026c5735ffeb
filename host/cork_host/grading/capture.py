"""A job whose photos arrive one at a time: the first side, the second side, then the result.

The job and its first photo are stored in the workspace, so both outlast the workbench. A photo
names the `revision` that it was taken in, which makes sending it again harmless.
"""

import hashlib
import logging
import shutil
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from cork_host.grading.first_side import PrefetchingGrader
from cork_host.lots import edits
from cork_host.lots.photo_lots import store_tray, store_tray_evidence
from cork_host.lots.repository import open_repository, parse_lot_name
from cork_host.lots.trace import trace_scene
from cork_host.lots.tray_maps import PICKING_DIRECTORY
from cork_host.product.directory import find_product
from cork_host.product.importer import add_photos
from cork_host.product.saved_model import read_saved_model
from cork_host.workspace.store import STORE_FILE_NAME
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message
from cork_shared.events.schema import Origin
from cork_shared.photos.decoding import Photo, open_photo
from cork_shared.pipeline import detect_pieces, extract_features, grade_pieces
from cork_shared.scene import Scene
from cork_shared.trays.advice import NO_TRAY, check_side
from cork_shared.trays.tray import detect_frame_heads, is_tray_side
from cork_shared.types import HeadRoi
from cork_shared.util.files import create_directory, write_atomically
from cork_shared.util.names import escape_path_component
from cork_shared.vision.detection.tray import Detections

Side = Literal["a", "b"]
STALE_PHOTO = Message("the job has moved on since this photo was taken; take it again")


class CaptureJob(msgspec.Struct, frozen=True):
    kind: Literal["lot", "samples", "trace"]
    product: str = ""
    product_id: str = ""
    # The lot's name, and its id once it exists.
    lot: str = ""
    lot_id: str | None = None
    origin: Origin | None = None
    # The samples' grade, or None if they are unsorted.
    grade: str | None = None


class _State(msgspec.Struct, frozen=True):
    job: CaptureJob | None = None
    # Incremented by every change, and never reset.
    revision: int = 0
    # The SHA-256 of the photo that made this revision.
    last_digest: str = ""
    # The first side's path, relative to the session's directory.
    first_photo: str | None = None
    # The event id and the number of the last tray.
    tray: tuple[str, int] | None = None


@dataclass(frozen=True)
class _DetectedSide:
    path: Path
    photo: Photo
    detections: Detections


@dataclass(frozen=True)
class _Outcome:
    """What the last photo gave besides the stored state. A restart forgets it."""

    # The one thing to fix.
    advice: Message | None = None
    summary: Message | None = None
    traced: tuple[dict[str, Any], ...] = ()


class CaptureSession:
    """The workspace's open job. Every method is thread-safe."""

    def __init__(self, root: Path) -> None:
        self._root, self._directory = root, root / PICKING_DIRECTORY / "job"
        self._lock = threading.Lock()
        self._background = ThreadPoolExecutor(1, "capture")
        self._pending: Future[None] | None = None
        self._first: _DetectedSide | None = None
        self._grader: PrefetchingGrader | None = None
        self._current = _State(), _Outcome()
        with suppress(FileNotFoundError, msgspec.DecodeError):
            content = (self._directory / "state.json").read_bytes()
            self._current = msgspec.json.decode(content, type=_State), _Outcome()

    @property
    def job(self) -> CaptureJob | None:
        return self._current[0].job

    @property
    def tray_id(self) -> str | None:
        return (tray := self._current[0].tray) and tray[0]

    def to_json(self) -> dict[str, Any]:
        state, outcome = self._current
        return vars(outcome) | {
            "job": msgspec.to_builtins(state.job),
            "revision": state.revision,
            "has_first_side": state.first_photo is not None,
            "tray": state.tray and {"id": state.tray[0], "number": state.tray[1]},
        }

    def open_job(self, job: CaptureJob) -> None:
        """Make `job` the open one, or raise `InputRejectedError` if it cannot be done."""
        with self._lock:
            self.wait_until_idle()
            if job.kind == "lot":
                job = self._resolve_lot(job)
                self._load_grader(job)
            elif job.kind == "samples":
                find_product(self._root, job.product, job.product_id)
            if job != self.job:
                self._save(_State(job, self._current[0].revision))

    def add_photo(self, revision: int, side: Side, content: bytes, suffix: str = ".jpg") -> None:
        """Take `content` as `side` of a tray. Side "a" replaces an earlier first side.

        Raises `InputRejectedError`, and changes nothing, if the photo cannot be used.
        """
        digest = hashlib.sha256(content).hexdigest()
        with self._lock:
            state = self._current[0]
            if (state.revision, state.last_digest) == (revision + 1, digest):
                return
            if (
                state.revision != revision
                or not state.job
                or (side == "b") > bool(state.first_photo)
            ):
                raise InputRejectedError(STALE_PHOTO)
            name = f"{time.strftime('%Y-%m-%d %H.%M.%S')}{suffix}"
            path = self._directory / f"{revision}{side}" / name
            try:
                create_directory(path.parent)
                write_atomically(path, content)
                detected = _detect_side(path)
                self.wait_until_idle()
                add_side = self._add_first_side if side == "a" else self._add_second_side
                add_side(replace(state, last_digest=digest), state.job, detected)
            except BaseException:
                shutil.rmtree(path.parent, ignore_errors=True)
                raise

    def add_scene(self, scene: Scene, files: list[str]) -> None:
        """Grade the detected tray `scene`, whose photos `files` came from a watched directory."""
        with self._lock:
            state = self._current[0]
            if not state.job or state.job.kind != "lot":
                raise InputRejectedError(STALE_PHOTO)
            self.wait_until_idle()
            self._grade_tray(state, state.job, scene, files)

    def restart_tray(self, revision: int) -> None:
        """Discard the first side, or else remove the last tray from its lot, to take it again."""
        with self._lock:
            state = self._current[0]
            if state.revision != revision or not state.job:
                return
            self.wait_until_idle()
            if state.first_photo:
                self._save(replace(state, first_photo=None))
            elif state.tray and state.job.lot_id:
                edits.remove_pieces(self._root, state.job.lot_id, [state.tray[0]])
                self._save(replace(state, tray=None))

    def wait_until_idle(self) -> None:
        """Wait for the work that was deferred until after the last photo's response."""
        if pending := self._pending:
            pending.result()

    def _add_first_side(self, state: _State, job: CaptureJob, side: _DetectedSide) -> None:
        is_single_cork = job.kind != "lot" and len(side.detections.heads) == 1
        if not (is_single_cork or is_tray_side(side.detections)):
            raise InputRejectedError(NO_TRAY)
        advice = None if is_single_cork else check_side(side.photo.frame, side.detections)
        grader = self._load_grader(job) if job.kind == "lot" else None
        first_photo = side.path.relative_to(self._directory).as_posix()
        self._save(replace(state, first_photo=first_photo), _Outcome(advice))
        self._first = side
        if grader:
            frame, file, camera = side.photo.frame, str(side.path), side.photo.camera
            rois = [HeadRoi(frame, circle, file, camera) for circle in side.detections.heads]
            self._defer(partial(grader.prefetch, rois))

    def _add_second_side(self, state: _State, job: CaptureJob, second: _DetectedSide) -> None:
        sides = self._first or _detect_side(self._directory / str(state.first_photo)), second
        files = [str(side.path) for side in sides]
        scene = detect_pieces(
            [side.photo.frame for side in sides],
            files,
            [side.photo.camera for side in sides],
            [side.detections for side in sides],
        )
        _require_pieces(scene)
        state = replace(state, first_photo=None)
        if job.kind == "lot":
            self._grade_tray(state, job, scene, files)
        elif job.kind == "samples":
            self._save(state, _Outcome(summary=self._add_samples(job, files)))
        else:
            self._save(state, _Outcome(traced=_trace_corks(self._root, scene)))

    def _grade_tray(self, state: _State, job: CaptureJob, scene: Scene, files: list[str]) -> None:
        grader = self._load_grader(job)
        scene = grade_pieces(extract_features(scene, grader), grader)
        _require_pieces(scene)
        with suppress(InputRejectedError):
            product_name = find_product(self._root, job.product, job.product_id).name
            job = replace(job, product=product_name)
        stored = store_tray(
            *(self._root, self._find_lot_key(job), grader.model, scene, files),
            origin=job.origin,
            product_name=job.product,
            defer_evidence=True,
        )
        (tray,) = stored.trays
        summary = None
        if stored.duplicate_count:
            summary = Message(
                "pieces that the lot held already, and count once: {count:,}",
                count=stored.duplicate_count,
            )
        job = replace(job, lot=stored.lot_name, lot_id=stored.lot_id)
        self._defer(partial(store_tray_evidence, self._root, tray.id, grader.model, scene, files))
        state = replace(state, job=job, tray=(tray.id, tray.number))
        self._save(state, _Outcome(scene.advice, summary))

    def _add_samples(self, job: CaptureJob, files: list[str]) -> Message:
        product = find_product(self._root, job.product, job.product_id)
        with TemporaryDirectory(dir=self._directory, ignore_cleanup_errors=True) as scratch:
            directory = Path(scratch, escape_path_component(job.grade) if job.grade else "")
            directory.mkdir(exist_ok=True)
            for side, file in zip("ab", map(Path, files), strict=True):
                shutil.copyfile(file, directory / f"{Path(files[0]).stem}_{side}{file.suffix}")
            return add_photos(product, Path(scratch))

    def _load_grader(self, job: CaptureJob) -> PrefetchingGrader:
        """Return the grader of the product's present model, which may have been trained again."""
        if not (saved := read_saved_model(find_product(self._root, job.product, job.product_id))):
            raise InputRejectedError(
                Message("this product has no model yet; sort some corks and train one first")
            )
        if not self._grader or self._grader.model.model_id != saved.model.model_id:
            self._grader = PrefetchingGrader(saved.model)
        return self._grader

    def _resolve_lot(self, job: CaptureJob) -> CaptureJob:
        """Return `job` with its lot's name. A new lot's is unused, so it is a safe key."""
        if not (self._root / STORE_FILE_NAME).exists():
            return replace(job, lot=parse_lot_name(job.lot), lot_id=None)
        with open_repository([self._root]) as repository:
            if job.lot_id:
                return replace(job, lot=str(repository.find_lot(job.lot_id).name))
            repository.require_unused_name(name := parse_lot_name(job.lot))
        return replace(job, lot=name)

    def _find_lot_key(self, job: CaptureJob) -> str:
        """Return the lot's id, or its name if it is new or its creation was undone."""
        if job.lot_id:
            with open_repository([self._root]) as repository:
                if repository.get_lot(job.lot_id):
                    return job.lot_id
        return job.lot

    def _save(self, state: _State, outcome: _Outcome = _Outcome()) -> None:
        """Store `state` as the next revision, and then delete the photos that are done with."""
        state = replace(state, revision=state.revision + 1)
        create_directory(self._directory)
        write_atomically(self._directory / "state.json", msgspec.json.encode(state))
        self._current, self._first = (state, outcome), None
        retained = state.first_photo and (self._directory / state.first_photo).parent
        for directory in self._directory.iterdir():
            if directory.is_dir() and directory != retained:
                self._defer(partial(shutil.rmtree, directory, ignore_errors=True))

    def _defer(self, work: Callable[[], object]) -> None:
        """Run `work` after all that was deferred before it. A failure does not stop the job."""

        def run_logged() -> None:
            try:
                work()
            except Exception:
                logging.getLogger(__name__).exception("deferred work on a tray failed")

        self._pending = self._background.submit(run_logged)


def _detect_side(path: Path) -> _DetectedSide:
    photo = open_photo(path)
    return _DetectedSide(path, photo, *detect_frame_heads([photo.frame]))


def _trace_corks(root: Path, scene: Scene) -> tuple[dict[str, Any], ...]:
    """Return a `TracedCork` of capture.js for each piece of `scene`."""
    return tuple(
        {"position": piece.tray_position, "origin": trace and trace.describe()}
        for piece, trace in zip(scene.pieces, trace_scene(root, scene), strict=True)
    )


def _require_pieces(scene: Scene) -> None:
    """Raise the cause if `scene` holds nothing but refused pieces and reference corks."""
    if all(piece.status in ("refused", "reference") for piece in scene.pieces):
        reason = next((piece.reason for piece in scene.pieces if piece.reason), NO_TRAY)
        raise InputRejectedError(scene.advice or reason)

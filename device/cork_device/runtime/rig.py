"""The rig's interface for the panel and the link. Every method is thread-safe."""

import re
from collections.abc import Callable
from pathlib import Path

from cork_device.acquisition.source import CaptureSource
from cork_device.clock import Clock
from cork_device.config import Settings
from cork_device.runtime.engine import Engine
from cork_device.runtime.handlers import CheckFinisher, HandlerContext, handle_request
from cork_device.storage.export import export_log
from cork_shared.events.schema import EVENT_ID_PATTERN
from cork_shared.preview import encode_jpeg
from cork_shared.protocol.requests import Request, Response
from cork_shared.protocol.status import Snapshot


class Rig:
    def __init__(
        self,
        state_directory: Path,
        source: CaptureSource,
        max_log_bytes: int,
        clock: Clock | None = None,
        settings: Settings | None = None,
    ) -> None:
        self.state_directory = state_directory
        self._clock = clock or Clock()
        self._engine = Engine(state_directory, source, max_log_bytes, self._clock)
        self._context = HandlerContext(self._engine, settings or Settings())
        self._engine.after_iteration = CheckFinisher(self._engine).start_if_due

    def run(self, heartbeat: Callable[[], None] = lambda: None) -> None:
        """Grade until `stop`, calling `heartbeat` in each iteration.

        Every output is driven low at the end, also after an exception.
        """
        self._engine.run(heartbeat)

    def stop(self) -> None:
        self._engine.stop()

    def execute(self, request: Request[Response]) -> Response:
        """Return the response to `request`. A `RequestRejectedError` means that nothing changed."""
        response: Response = handle_request(request, self._context)
        return response

    def get_snapshot(self) -> Snapshot:
        return self._engine.snapshot

    def wait_until_started(self) -> Snapshot:
        """Return the snapshot, once the active model's self-test has run."""
        self._engine.wait_until_started()
        return self.get_snapshot()

    def wait_for_snapshot(self, revision: int, timeout_s: float) -> Snapshot:
        """Return the snapshot once its revision differs from `revision`, or after `timeout_s`."""
        self._engine.wait_for(lambda: self.get_snapshot().revision != revision, timeout_s)
        return self.get_snapshot()

    def encode_live_view(self, size_px: int = 480) -> bytes | None:
        frame = self._engine.jobs.execute(self._engine.inspection_loop.source.get_live_view)
        return None if frame is None else encode_jpeg(frame, size_px)

    def encode_head_picture(self, piece_id: str, side: int, size_px: int = 240) -> bytes | None:
        """Return a JPEG of head `side` (0 or 1), from cached frames or else from the log."""
        if side not in (0, 1):
            return None
        if cached_piece := self._engine.inspection_loop.cached_pieces.get(piece_id):
            return cached_piece.encode_picture(side, size_px)
        return self._get_thumbnail(piece_id, side)

    def get_tray_picture(self, tray_id: str) -> bytes | None:
        """Return a JPEG of the tray's last side, which faces up while the corks are picked."""
        return self._get_thumbnail(tray_id, 0)

    def set_clock(self, time_ms: int) -> None:
        """Queue the clock change without waiting, since even a busy rig must answer a hello."""
        received_at_s = self._clock.monotonic()
        self._engine.jobs.post(lambda: self._engine.log.set_clock(time_ms, received_at_s))

    def export(self, output_directory: Path) -> Path:
        """Copy the log and samples for `cork pull --from`, and return the copy's path.

        This may take minutes.
        """
        export_path = export_log(self._engine.log.path, self.get_snapshot().rig, output_directory)
        self._engine.execute_write(lambda recorder: recorder.totals.recount_if_stale())
        return export_path

    def _get_thumbnail(self, event_id: str, side: int) -> bytes | None:
        if not re.fullmatch(EVENT_ID_PATTERN, event_id):
            return None
        with self._engine.log.open_reader() as reader:
            thumbnails = reader.get_thumbnails(event_id)
        return thumbnails[side] if side < len(thumbnails) else None

"""Decodes the first photos on another core while a command is still importing and loading its
model.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate

from cork_shared.photos.decoding import Photo
from cork_shared.photos.discovery import PieceFiles, estimate_frame_bytes, open_photos

_MAX_PREFETCH_COUNT = 32
_MAX_PREFETCH_BYTES = 300_000_000


class PhotoPrefetcher:
    def __init__(self, pieces: Sequence[PieceFiles]) -> None:
        first_pieces = pieces[:_MAX_PREFETCH_COUNT]
        totals = accumulate(map(estimate_frame_bytes, first_pieces))
        self._pool = ThreadPoolExecutor(1)
        self._decoded = {
            piece: self._pool.submit(open_photos, piece)
            for piece, total in zip(first_pieces, totals, strict=True)
            if total <= _MAX_PREFETCH_BYTES
        }

    def open_photos(self, piece: PieceFiles) -> tuple[Photo, ...]:
        """Return the photos of `piece`, and stop prefetching: the callers' threads now use all
        cores.
        """
        self.close()
        future = self._decoded.pop(piece, None)
        return future.result() if future and not future.cancelled() else open_photos(piece)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

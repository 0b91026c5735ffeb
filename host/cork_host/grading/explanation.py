"""The output of `cork grade --explain`: an image of each piece, and a page of reasons."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cork_host.reports.render import jpeg_to_uri, write_page
from cork_host.training.explain import describe_feature_importance
from cork_host.training.train import encode_thumbnail
from cork_host.util.parallel import map_in_threads
from cork_shared.core.model import Model
from cork_shared.photos.discovery import EXPLANATION_SUFFIX
from cork_shared.types import Frame
from cork_shared.util.names import escape_path_component, normalize_name
from cork_shared.util.terminal import escape_unprintable

HEAD_PX = 384
PAGE_NAME = "explanation.html"
# The page embeds its images. This count and size keep it under 10 MB, which fits in an e-mail.
MAX_PAGE_ENTRIES = 500
_PAGE_HEAD_PX, _PAGE_QUALITY = 176, 70
_MAX_STEM_LENGTH = 60


def encode_heads_png(heads: Sequence[Frame]) -> bytes:
    """Return the images `heads` side by side, encoded as PNG."""
    buffer = io.BytesIO()
    Image.fromarray(np.hstack(heads)).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


@dataclass(frozen=True)
class _Entry:
    result: dict[str, Any]
    image_name: str | None


class ExplanationWriter:
    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._directory = directory
        self._entries: list[_Entry] = []
        self._stem_counts: dict[str, int] = {}

    def add_piece(self, result: dict[str, Any], png: bytes | None) -> None:
        """Record the JSON `result` of a piece, and write its image `png`, if any."""
        name = None
        if png:
            stem = escape_path_component(escape_unprintable(result["piece"])[:_MAX_STEM_LENGTH])
            name = self._make_unique_stem(stem) + EXPLANATION_SUFFIX
            (self._directory / name).write_bytes(png)
        self._entries.append(_Entry(result, name))

    def _make_unique_stem(self, stem: str) -> str:
        """Return `stem`, with a suffix if a piece in another directory has the same name."""
        use_count = self._stem_counts[normalize_name(stem)] = (
            self._stem_counts.get(normalize_name(stem), 0) + 1
        )
        return stem if use_count == 1 else self._make_unique_stem(f"{stem}~{use_count}")

    def finish(self, model: Model) -> Path:
        """Write the page for the pieces that `model` graded, and return its path."""
        page = self._directory / PAGE_NAME
        entries = self._select_entries(model)
        write_page(
            page,
            "explanation.html",
            model=model,
            rests_on=describe_feature_importance(model),
            entries=list(
                zip(entries, map_in_threads(self._load_thumbnail_uri, entries), strict=True)
            ),
            left_out=len(self._entries) - len(entries),
        )
        return page

    def _select_entries(self, model: Model) -> list[_Entry]:
        """Return at most `MAX_PAGE_ENTRIES` entries in input order, preferring ungraded and poor
        pieces.
        """

        def get_priority(index: int) -> tuple[bool, int]:
            result = self._entries[index].result
            grade = result["grade"]
            return result["status"] == "graded", -model.grades.index(grade) if grade else 0

        indices = sorted(range(len(self._entries)), key=get_priority)[:MAX_PAGE_ENTRIES]
        return [self._entries[index] for index in sorted(indices)]

    def _load_thumbnail_uri(self, entry: _Entry) -> str | None:
        if entry.image_name is None:
            return None
        png = (self._directory / entry.image_name).read_bytes()
        return jpeg_to_uri(encode_thumbnail(png, _PAGE_HEAD_PX, _PAGE_QUALITY))

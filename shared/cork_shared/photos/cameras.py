"""A camera's name: the make and model in a photo's EXIF data, and the lens in square brackets."""

import re
from collections.abc import Collection, Iterable
from numbers import Real

from PIL import ExifTags, Image

_MAX_NAME_LENGTH = 64
_LENS_SUFFIX = re.compile(r" \[[^\[\]]{1,64}\]$")


def read_camera_name(image: Image.Image) -> str | None:
    """Return a name such as `Apple iPhone 15 [5.96 mm]`, or None if EXIF names no camera."""
    exif = image.getexif()
    make, model = (_clean_text(exif.get(tag)) for tag in (ExifTags.Base.Make, ExifTags.Base.Model))
    # Some makers repeat their name in the model.
    is_repeated = model.casefold().startswith(make.partition(" ")[0].casefold())
    name = (model if is_repeated else f"{make} {model}").strip()
    # A cork that was cut from a tray has the whole name, with its lens, as its model.
    body = _strip_lens(name)
    lens = _format_lens({**exif, **exif.get_ifd(ExifTags.IFD.Exif)})
    suffix = f" [{lens}]" if lens else name[len(body) :]
    return body[:_MAX_NAME_LENGTH] + suffix if body else None


def is_known_camera(name: str, known_names: Collection[str]) -> bool:
    """Return whether `name` is in `known_names`. A name without a lens matches every lens."""
    if name in known_names or _strip_lens(name) in known_names:
        return True
    return name in map(_strip_lens, known_names)


def list_distinct_cameras(names: Iterable[str]) -> list[str]:
    """Return `names`, less any without a lens that also occurs with one."""
    distinct = set(names)
    return sorted(distinct - {_strip_lens(name) for name in distinct if _LENS_SUFFIX.search(name)})


def _format_lens(tags: dict[int, object]) -> str:
    """`FocalLength` comes first: a phone's macro mode crops another lens to the same equivalent."""
    for tag, unit in (
        (ExifTags.Base.FocalLength, "mm"),
        (ExifTags.Base.FocalLengthIn35mmFilm, "mm eq."),
    ):
        # EXIF stores an unknown length as 0 or as 0/0, which is NaN.
        if isinstance(length := tags.get(tag), Real) and (length_mm := float(length)) > 0:
            return f"{length_mm:.3g} {unit}"
    lens_model = _clean_text(tags.get(ExifTags.Base.LensModel))
    return re.sub(r"[\[\]]", "", lens_model)[:_MAX_NAME_LENGTH]


def _strip_lens(name: str) -> str:
    return _LENS_SUFFIX.sub("", name)


def _clean_text(value: object) -> str:
    return " ".join(str(value or "").replace("\0", " ").split())

"""Parsing of text that users type: small files, lengths and percentages."""

import re
from pathlib import Path

from cork_shared.core.errors import CorkError, InputRejectedError
from cork_shared.core.inputs import MAX_DIAMETER_UM, MIN_DIAMETER_UM
from cork_shared.core.message import Message

_MAX_PITCH_DIAMETERS = 4
MILLIMETERS_PATTERN = r"(\d{1,3}(?:[.,]\d{1,3})?|[.,]\d{1,3})\s*(?:mm)?"


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise CorkError(
            Message("{path}: not UTF-8 text; save it again with the encoding UTF-8", path=str(path))
        ) from None


def read_lines(path: Path) -> list[str]:
    """Return the stripped, non-empty lines of the file at `path`."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def parse_decimal(text: str) -> float:
    """Return the number in `text`, which has a decimal point or a decimal comma."""
    return float(text.replace(",", "."))


def parse_millimeters(text: str) -> float | None:
    """Return the length in `text`, such as `2,5 mm`, or None if it is not a length."""
    match = re.fullmatch(MILLIMETERS_PATTERN, text.strip(), re.IGNORECASE)
    return parse_decimal(match[1]) if match else None


def parse_diameter_um(text: str, location: object) -> int:
    """Return the diameter in µm from `text` in mm. An error starts with `location`."""
    length_um = round((parse_millimeters(text) or 0) * 1000)
    if not MIN_DIAMETER_UM <= length_um <= MAX_DIAMETER_UM:
        raise CorkError(
            Message(
                "{path}: '{name}' is not a diameter; give millimetres from {low} to {high}, such "
                "as 24",
                path=str(location),
                name=text[:40],
                low=MIN_DIAMETER_UM // 1000,
                high=MAX_DIAMETER_UM // 1000,
            )
        )
    return length_um


def parse_pitch_um(text: str, diameter_um: int, location: object = None) -> int:
    """Return the pitch in µm from `text` in mm, for corks of `diameter_um`."""
    pitch_um = round((parse_millimeters(text) or 0) * 1000)
    if not diameter_um <= pitch_um <= _MAX_PITCH_DIAMETERS * diameter_um:
        message = Message(
            "'{text}' is not a pitch for corks of {diameter} mm; "
            "give the millimetres from the centre of one hole to the centre of the next",
            text=text.strip()[:40],
            diameter=f"{diameter_um / 1000:g}",
        )
        raise CorkError(f"{location}: {message}") if location else InputRejectedError(message)
    return pitch_um


def parse_percent(text: str, location: object, max_percent: int) -> float:
    """Return the percentage in `text`, from 0 to `max_percent`. An error starts with `location`."""
    match = re.fullmatch(r"(\d{1,3}(?:[.,]\d+)?)\s*%?", text.strip())
    if not match or parse_decimal(match[1]) > max_percent:
        raise CorkError(
            f"{location}: '{text[:40]}' is not a percentage from 0 to {max_percent}; try 10"
        )
    return parse_decimal(match[1])

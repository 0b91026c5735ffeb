"""Users' names for grades, products and pieces: comparison, and escaping for use in paths."""

import re
import unicodedata
from collections.abc import Callable, Sequence

# In a dataset these are siblings of the grade directories, so no grade may take their names.
REFERENCE_DIRECTORY = "_reference"
UNSORTED_DIRECTORY = "_unsorted"

# Covers `ntpath.isreserved`, which Python 3.11 lacks, so that every version gives the same name.
_UNSAFE_PATH_CHARACTER = re.compile(
    r"""[\x00-\x1f\x7f<>:"/\\|?*%]   # forbidden on some system, and our own escape
    | ^[. ] | [. ]$                  # hidden, or dropped by Windows
    | ^(?=(con|conin\$|conout\$|prn|aux|nul|(com|lpt)[\d¹²³])[ ]*(\.|$)).  # a Windows device
    """,
    re.IGNORECASE | re.VERBOSE,
)
# The patterns below see names in lower case and without accents, where 2ª has become 2a.
_GRADE_WORD = "(?:grade|classe?|clase|grau|grado|quality|qualidade|calidad|categoria)"
_AFFIXED_GRADE = re.compile(rf"(?:{_GRADE_WORD}(?:[ _-]+|(?=\d)))?(.+?)(?: {_GRADE_WORD})?")
_PUNCTUATION = "'\"“”«»\N{LEFT SINGLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}. "
_ORDINAL = re.compile(r"(\d{1,2})(?:[.,]0+|\.)?(?:st|nd|rd|th|[°ao]|[rdt][ao])?")
_ORDINAL_WORDS = (
    "first|primeir[ao]|primer[ao]",
    "second|segund[ao]",
    "third|terceir[ao]|tercer[ao]",
    "fourth|quart[ao]|cuart[ao]",
    "fifth|quint[ao]",
    "sixth|sext[ao]",
)


def escape_path_component(text: str) -> str:
    """Return `text`, percent-encoded as one path component for Linux, macOS and Windows."""
    return _UNSAFE_PATH_CHARACTER.sub(lambda match: f"%{ord(match[0]):02X}", text)


def normalize_name(text: str) -> str:
    """Return a key that is equal for names that differ only in case, spacing or Unicode form."""
    return unicodedata.normalize("NFC", " ".join(text.split()).casefold())


def find_grade(name: str, grades: Sequence[str]) -> int | None:
    """Return the index in `grades` that `name` matches, or None for no match or several.

    The strictest comparison that matches decides. With looser ones, `otimo` finds `Ótimo`, `"classe
    Extra".` finds `Extra`, and `2`, `2ª` and `segunda` all find `2nd`.
    """
    normalizers: tuple[Callable[[str], object], ...] = (
        str,
        normalize_name,
        _strip_accents,
        normalize_grade_name,
        parse_grade_number,
    )
    for normalize in normalizers:
        if (key := normalize(name)) is not None:
            matches = [index for index, grade in enumerate(grades) if normalize(grade) == key]
            if matches:
                return matches[0] if len(matches) == 1 else None
    return None


def normalize_grade_name(name: str) -> str:
    """Return `name` without case, accents, quotes, a period or a word for "grade"."""
    match = _AFFIXED_GRADE.fullmatch(_strip_accents(name).strip(_PUNCTUATION))
    return match[1].strip(_PUNCTUATION) if match else name


def parse_grade_number(name: str) -> int | None:
    """Return 2 for `2`, `2nd`, `2.ª`, `Grade 2` and `segunda`, or None if `name` is no number."""
    normalized = normalize_grade_name(name)
    if match := _ORDINAL.fullmatch(normalized):
        return int(match[1])
    return next(
        (
            number
            for number, pattern in enumerate(_ORDINAL_WORDS, 1)
            if re.fullmatch(pattern, normalized)
        ),
        None,
    )


def _strip_accents(name: str) -> str:
    """Return the normalized `name` as typed on a keyboard that has no ª or Ó."""
    decomposed = unicodedata.normalize("NFKD", name)
    return normalize_name("".join(char for char in decomposed if not unicodedata.combining(char)))

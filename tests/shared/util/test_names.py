import ntpath
import unicodedata
from pathlib import PureWindowsPath
from urllib.parse import unquote

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from cork_shared.util.names import escape_path_component, find_grade

GRADES = ("Flor", "Ótimo", "Grade A", "1ª", "2nd", "No. 3.")


@pytest.mark.parametrize(
    ("text", "grade"),
    [
        (" FLOR ", "Flor"),
        ("classe «Flor».", "Flor"),
        ("'grade flor'", "Flor"),
        ("otimo", "Ótimo"),
        (unicodedata.normalize("NFD", "Ótimo"), "Ótimo"),
        ("a", "Grade A"),
        ("1a", "1ª"),
        ("1.º", "1ª"),
        ("first", "1ª"),
        ("2", "2nd"),
        ("2da", "2nd"),
        ("segunda calidad", "2nd"),
        ("no. 3", "No. 3."),
    ],
)
def test_find_grade_accepts_spelling_variants(text, grade):
    assert GRADES[find_grade(text, GRADES)] == grade


@pytest.mark.parametrize("text", ["", ".", "grade", "Flo", "Flor or better", "12", "4th"])
def test_find_grade_rejects_other_text(text):
    assert find_grade(text, GRADES) is None


def test_find_grade_prefers_strictest_match_and_rejects_tie():
    grades = ("1ª", "1º", "avó", "avô")
    assert [find_grade(text, grades) for text in ("1a", "1o", "AVÔ")] == [0, 1, 3]
    assert [find_grade(text, grades) for text in ("1", "avo")] == [None, None]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("COM¹", "%43OM¹"), ("NUL .jpg", "%4EUL .jpg"), ("conin$", "%63onin$"), ("Com 1", "Com 1")],
)
def test_escape_path_component_escapes_only_device_names(name, expected):
    assert escape_path_component(name) == expected


@given(st.text(min_size=1))
@example("..")
@example("../x")
@example("NUL.txt")
@example("C:x")
def test_escape_path_component_is_one_visible_reversible_component(text):
    name = escape_path_component(text)
    assert PureWindowsPath(name).parts == (name,)
    assert not name.startswith((".", "NUL"))
    assert unquote(name) == text


@pytest.mark.skipif(not hasattr(ntpath, "isreserved"), reason="needs Python 3.13")
def test_escape_path_component_is_never_reserved_on_windows():
    devices = ["CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$", "Flor"]
    devices += [port + digit for port in ("COM", "lpt") for digit in "0123456789¹²³"]
    for device in devices:
        for suffix in "", ".", " ", ".jpg", "  .tar.gz", ":x", "\n", "?":
            escaped = escape_path_component(device + suffix)
            assert not ntpath.isreserved(escaped) and unquote(escaped) == device + suffix

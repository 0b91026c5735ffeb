import re
import zlib
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.support.command_line import run_cork

MM = 72 / 25.4


def circles_by_page(pdf):
    """Read from the PDF's own drawing operators: x, y and diameter of each closed curve, in mm."""
    for stream in re.findall(rb"stream\n(.*?)\nendstream", pdf, re.DOTALL):
        text = zlib.decompress(stream).decode("latin-1") if stream[:1] == b"x" else ""
        paths = re.findall(r"m\n((?:[-\d. ]+ c\n){8})", text)
        ends = [np.array([line.split()[4:6] for line in p.splitlines()], float) for p in paths]
        if text.startswith("/DeviceRGB"):
            yield np.array([[*each.mean(axis=0), np.ptp(each[:, 0])] for each in ends]) / MM


def test_the_template_has_every_hole_but_the_key_to_scale_on_a4(tmp_path):
    options = ["--rows", 7, "--columns", 11, "--diameter", "26,5", "--pitch", "33 mm", "--json"]
    told = run_cork("template", "-o", tmp_path / "tray.pdf", *options).record
    pdf = (tmp_path / "tray.pdf").read_bytes()
    papers = np.array(re.findall(rb"/MediaBox \[ 0 0 (\S+) (\S+) \]", pdf), float) / MM
    np.testing.assert_allclose(np.sort(papers), [(210, 297)] * told["sheets"], atol=0.01)
    pages = list(circles_by_page(pdf))
    assert sum(map(len, pages)) == told["holes"] == 76
    for page in pages:
        np.testing.assert_allclose(page[:, 2], 27.5, atol=0.01)
        assert (page[:, :2] > 24).all()
        assert (page[:, :2] < papers[0] - 24).all()
        for axis in range(2):
            np.testing.assert_allclose(np.diff(np.unique(page[:, axis].round(2))), 33, atol=0.02)


def read_svg(path):
    """Return the circles as x, y and radius, and each label's x and y by its text."""
    root = ElementTree.parse(path).getroot()
    assert [root.get(name) for name in ("width", "height", "viewBox")] == [
        "136mm",
        "106mm",
        "0 0 136 106",
    ]
    circles = [[float(e.get(n)) for n in ("cx", "cy", "r")] for e in root.iterfind(".//{*}circle")]
    return circles, {e.text: [float(e.get(n)) for n in "xy"] for e in root.iterfind(".//{*}text")}


def read_dxf(path):
    """Like `read_svg`, from the file's pairs of group code and value."""
    lines, entities = [line.strip() for line in path.read_text().splitlines()], []
    assert lines[lines.index("$INSUNITS") + 2] == "4"  # Millimetres.
    for code, value in zip(lines[::2], lines[1::2], strict=True):
        entities += [{}] if code == "0" else []
        entities[-1][code] = value

    def get_point(entity):
        return [float(entity["10"]), 106 - float(entity["20"])]

    circles = [[*get_point(e), float(e["40"])] for e in entities if e["0"] == "CIRCLE"]
    return circles, {e["1"]: get_point(e) for e in entities if e["0"] == "TEXT"}


@pytest.mark.parametrize(("name", "read"), [("tray.svg", read_svg), ("tray.DXF", read_dxf)])
def test_cutter_file_has_holes_and_labels_in_millimeters(tmp_path, name, read):
    run_cork("template", "-o", tmp_path / name, "--rows", 3, "--columns", 4)
    circles, labels = read(tmp_path / name)
    assert circles == [[x, y, 12.5] for y in (23, 53, 83) for x in (23, 53, 83, 113)][1:]
    assert list(labels) == list("ABC1234")
    np.testing.assert_allclose([labels["C"], labels["4"]], [(5, 83), (113, 5)], atol=2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--pitch", "25"], "choose a pitch from 27"),
        (["--pitch", "wide"], "not a length"),
        (["--rows", "40", "--columns", "40"], "over the limit of 1,000"),
        (["-o", "tray.png"], "ends in .pdf"),
    ],
)
def test_a_tray_that_cannot_be_made_is_refused(tmp_path, options, cause):
    assert cause in run_cork("template", *options, status=2, cwd=tmp_path).error_line
    assert not list(tmp_path.iterdir())

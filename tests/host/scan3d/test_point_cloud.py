"""Tests of the .3pi, PLY and XYZ readers, on the variants that scanners and exporters write."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from cork_host.scan3d import measure_scan, point_cloud
from cork_host.scan3d.features import LEVEL_RGB, draw_relief
from cork_host.scan3d.point_cloud import read_point_cloud
from cork_host.scan3d.relief import read_relief
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.inputs import FeatureConfig
from tests.support.scan_shapes import make_head_points, measure_points

RECIPE = FeatureConfig("depth")
POINTS = make_head_points(step=(0.4, 0.4)).round(3)
POINTS_PER_PROFILE = 80


def format_3pi_lines(points=POINTS):
    profiles = points.reshape(-1, POINTS_PER_PROFILE, 4)
    lines = ["#3PI file", f"#:Number of Profiles: {len(profiles) + 1}", "#:Profile: 0"]
    for number, profile in enumerate(profiles, 1):
        lines.append(f"#:Profile: {number}")
        lines += [
            f"{x} {y} {z} {intensity:.0f} {index}"
            for index, (x, y, z, intensity) in enumerate(profile)
        ]
    return lines


def encode_ply(ply_format, names=("x", "y", "z", "intensity"), table=POINTS, mesh=False):
    header = ["ply", f"format {ply_format} 1.0", "comment façade", f"element vertex {len(table)}"]
    header += [f"property float {name}" for name in names]
    header += ["element face 1", "property list uchar int vertex_indices"] * mesh
    if ply_format == "ascii":
        body = "".join(" ".join(map(str, row)) + "\n" for row in table).encode()
        body += b"3 0 1 2\n" * mesh
    else:
        order = ">" if "big" in ply_format else "<"
        body = table.astype(order + "f4").tobytes()
        body += (b"\x03" + np.arange(3, dtype=order + "i4").tobytes()) * mesh
    return "\n".join([*header, "end_header\n"]).encode() + body


def write_file(directory, name, content):
    path = directory / name
    path.write_bytes("\n".join(content).encode() if isinstance(content, list) else content)
    return path


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf", b"#\xa9 2001\n"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", " \n\n"])
def test_read_3pi_round_trip(tmp_path, start, ending):
    path = write_file(tmp_path, "p.3PI", start + ending.join(format_3pi_lines()).encode())
    assert np.array_equal(np.column_stack(read_point_cloud(path)), POINTS)


@pytest.mark.parametrize("mesh", [False, True])
@pytest.mark.parametrize("ply_format", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_read_ply_round_trip(tmp_path, ply_format, mesh):
    path = write_file(tmp_path, "p.ply", encode_ply(ply_format, mesh=mesh))
    assert np.allclose(np.column_stack(read_point_cloud(path)), POINTS, atol=1e-5)


BINARY_PLY, ASCII_PLY = encode_ply("binary_little_endian"), encode_ply("ascii")
FACES = b"element face 2\nproperty list uchar int vertex_indices\n"
TRIANGLE_AND_QUAD = b"\x03" + bytes(12) + b"\x04" + bytes(16)


def prepend_faces(content, faces):
    content = content.replace(b"element vertex", FACES + b"element vertex")
    return content.replace(b"end_header\n", b"end_header\n" + faces)


def add_vertex_list_property(content, rows):
    header = content.partition(b"end_header\n")[0] + b"end_header\n"
    return header.replace(b"property float x", b"property list uchar uchar n\nproperty float x") + (
        b"".join(rows)
    )


PLY_VARIANTS = {
    "last newline": BINARY_PLY + b"\n",
    "Latin-1 comment": BINARY_PLY.replace("ç".encode(), b"\xe7", 1),
    "CRLF": ASCII_PLY.replace(b"\n", b"\r\n"),
    "decimal commas": ASCII_PLY.replace(b".", b",").replace(b"ascii 1,0", b"ascii 1.0"),
    "sized type names": BINARY_PLY.replace(b"property float", b"property float32"),
    "PCL": BINARY_PLY.replace(
        b"end_header", b"element face 0\nelement camera 1\nproperty int viewportx\nend_header"
    )
    + bytes(4),
    "quads": BINARY_PLY.replace(b"end_header", FACES + b"end_header") + TRIANGLE_AND_QUAD,
    "binary faces first": prepend_faces(BINARY_PLY, TRIANGLE_AND_QUAD),
    "text faces first": prepend_faces(ASCII_PLY, b"3 0 1 2\n4 0 1 2 3\n"),
    "binary lists": add_vertex_list_property(
        BINARY_PLY, (b"\x02ab" + row.tobytes() for row in POINTS.astype("<f4"))
    ),
    "text lists": add_vertex_list_property(
        ASCII_PLY, (f"2 7 7 {x} {y} {z} {intensity}\n".encode() for x, y, z, intensity in POINTS)
    ),
}


@pytest.mark.parametrize("kind", PLY_VARIANTS)
def test_read_ply_ignores_other_elements(tmp_path, kind):
    path = write_file(tmp_path, "p.ply", PLY_VARIANTS[kind])
    assert np.allclose(np.column_stack(read_point_cloud(path)), POINTS, atol=1e-5)


@pytest.mark.parametrize("title", [[], ["//X,Y,Z,Intensity", "6400"]])
@pytest.mark.parametrize(
    ("separator", "mark"), [(" ", "."), ("\t", ","), (",", "."), (", ", "."), (";", ",")]
)
def test_read_xyz_round_trip(tmp_path, title, separator, mark):
    lines = [separator.join(str(value).replace(".", mark) for value in row) for row in POINTS]
    path = write_file(tmp_path, "p.xyz", title + lines)
    assert np.array_equal(np.column_stack(read_point_cloud(path)), POINTS)


@pytest.mark.parametrize(
    ("extra_columns", "gray"), [("", None), ("0 0 1", None), ("0 0 1 9 9 9", 9)]
)
def test_read_xyz_distinguishes_color_from_normal(tmp_path, extra_columns, gray):
    intensity = read_point_cloud(
        write_file(tmp_path, "p.xyz", [f"1 2 3 {extra_columns}"])
    ).intensity
    assert (intensity is None) if gray is None else (intensity[0] == 256 * gray)


@pytest.mark.parametrize("ply_format", ["ascii", "binary_little_endian"])
@pytest.mark.parametrize(
    ("names", "columns"),
    [
        (("x", "y", "z"), [0, 1, 2]),
        (("scalar_Intensity", "z", "y", "x"), [3, 2, 1, 0]),
        (("x", "y", "z", "nx", "red", "green", "blue"), [0, 1, 2, 0, 3, 3, 3]),
    ],
)
def test_measure_scan_accepts_color_or_missing_intensity(tmp_path, ply_format, names, columns):
    path = write_file(tmp_path, "p.ply", encode_ply(ply_format, names, POINTS[:, columns]))
    features = measure_scan(path, RECIPE).features
    for name, value in measure_points(POINTS).items():
        assert features[name] == approx(value, rel=0.03, abs=0.002), name


@pytest.mark.parametrize("line", [5, 4500, len(format_3pi_lines())])
@pytest.mark.parametrize(
    "damaged_line", ["1 2 3", "1 2 x 4 5", "1 2 3 4 5 6", "1,5, 2 3 4 5", "1 nan 3 4 5"]
)
def test_read_3pi_reports_damaged_line_number(tmp_path, line, damaged_line):
    lines = format_3pi_lines()
    lines[line - 1] = damaged_line
    with pytest.raises(InputRejectedError, match=rf"p\.3pi: line {line} is damaged"):
        measure_scan(write_file(tmp_path, "p.3pi", lines), RECIPE)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("p.3pi", b"", "empty"),
        ("p.3pi", b"\x89PNG\r\n", "line 1 is not the header"),
        ("p.3pi", format_3pi_lines()[:3000], "cut off at line 3000"),
        ("p.3pi", b"#3PI\n1 2 3 4 5\n" + bytes(3 << 20), "line 3 is damaged"),
        ("p.3pi", format_3pi_lines()[:1], "no head"),
        ("p.ply", b"solid", "line 1 is not the header"),
        ("p.ply", encode_ply("ascii")[:70], "up to line 5"),
        ("p.ply", encode_ply("ascii", ("a", "b", "c", "d")), "x, y and z"),
        ("p.ply", encode_ply("ascii").replace(b"end_header\n", b"end_header\n1 2\n"), "line 10 is"),
        ("p.ply", encode_ply("ascii").decode().splitlines()[:100], "cut off at line 100"),
        ("p.ply", encode_ply("binary_little_endian")[:-5], "cut off"),
        (
            "p.ply",
            encode_ply("ascii").replace(b"vertex 6400", b"vertex 20000001"),
            "over 20 million",
        ),
        ("p.ply", encode_ply("binary_little_endian", table=POINTS[:0]), "no head"),
        ("p.xyz", b"name;grade\n", "no line starts with the numbers"),
        ("p.xyz", b"x y z\n1 2 3\n4 5\n", "line 3 is damaged"),
        ("p.stl", b"solid head", "export it as a point cloud"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_measure_scan_rejects_invalid_file_with_cause(tmp_path, name, content, cause):
    path = write_file(tmp_path, name, content)
    with pytest.raises(InputRejectedError, match=cause) as exception_info:
        measure_scan(path, RECIPE)
    assert exception_info.value.file == str(path)


def test_measure_scan_rejects_missing_file(tmp_path):
    with pytest.raises(InputRejectedError, match="cannot be read"):
        measure_scan(tmp_path / "gone.ply", RECIPE)


def test_point_limit_excludes_comments(tmp_path, monkeypatch):
    path = write_file(tmp_path, "p.3pi", [*format_3pi_lines(), ""])
    monkeypatch.setattr(point_cloud, "MAX_POINTS", len(POINTS))
    assert len(read_point_cloud(path).z) == len(POINTS)
    monkeypatch.setattr(point_cloud, "MAX_POINTS", len(POINTS) - 1)
    with pytest.raises(InputRejectedError, match="million points"):
        read_point_cloud(path)


@given(st.integers(0, 190), st.binary(max_size=6), st.sampled_from(["ascii", "binary_big_endian"]))
def test_measure_scan_rejects_corrupted_ply(tmp_path_factory, offset, junk, form):
    content = encode_ply(form, table=POINTS[:20], mesh=True)
    path = write_file(
        tmp_path_factory.mktemp("ply"), "p.ply", content[:offset] + junk + content[offset + 3 :]
    )
    with pytest.raises(InputRejectedError):
        measure_scan(path, RECIPE)


def test_draw_relief_colors_pit_by_depth_level(tmp_path):
    image = draw_relief(read_relief(write_file(tmp_path, "p.3pi", format_3pi_lines()), RECIPE), 254)
    assert image.shape == (254, 254, 3)
    assert tuple(image[127 + 30, 127 + 40]) == tuple(LEVEL_RGB[3])
    assert np.ptp(image[127, 127]) == 0

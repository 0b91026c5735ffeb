"""The point cloud of a scan, and its readers for PLY, ShapeGrabber .3pi and XYZ files."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from operator import methodcaller
from pathlib import Path
from typing import BinaryIO, NamedTuple, TextIO

import numpy as np
from numpy.typing import NDArray

from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message

FloatArray = NDArray[np.float64]
Mask = NDArray[np.bool_]

MAX_POINTS = 20_000_000  # Bounds the memory that one scan needs.
# Weights of red, green and blue, scaled by 256.
LUMA_WEIGHTS = np.array([77.0, 150.0, 29.0])


class PointCloud(NamedTuple):
    """The points of a scan as (n,) arrays, in the file's unit and with either sign of z."""

    x: FloatArray
    y: FloatArray
    z: FloatArray
    intensity: FloatArray | None

    def select(self, selection: Mask | NDArray[np.intp]) -> "PointCloud":
        """Return the points that the mask or index array `selection` selects."""
        intensity = None if self.intensity is None else self.intensity[selection]
        return PointCloud(self.x[selection], self.y[selection], self.z[selection], intensity)


def drop_placeholders(cloud: PointCloud) -> PointCloud:
    """Return `cloud` without the zeros, NaNs and huge values that mark missing returns."""
    is_valid = (cloud.x != 0) | (cloud.y != 0) | (cloud.z != 0)
    for values in cloud:
        if values is not None:
            is_valid &= np.abs(values) < 1e12  # NaN fails this too
    return cloud if is_valid.all() else cloud.select(is_valid)


def check_point_count(point_count: int) -> None:
    """Raise `InputRejectedError` if `point_count` exceeds `MAX_POINTS`."""
    if point_count > MAX_POINTS:
        raise InputRejectedError(
            Message(
                "the scan has over {limit} million points; crop it to the head or scan at 0.1 mm",
                id="scan.too_many_points",
                limit=MAX_POINTS // 1_000_000,
            )
        )


BATCH_LINES = 4096
CHUNK_SIZE = 1 << 20

# Blank lines and empty profiles are normal. Scans are read in threads, where a filter cannot be
# set for one call only.
warnings.filterwarnings("ignore", ".*contained no data", UserWarning, __name__)


def open_text(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", errors="replace")


def check_line_count(path: Path) -> None:
    """Reject a text file with too many points before it is parsed, by counting newline bytes."""
    point_count = 0
    with path.open("rb") as file:
        while (chunk := np.frombuffer(file.read(CHUNK_SIZE), np.uint8)).size:
            newline_count, comment_count = (int(np.count_nonzero(chunk == mark)) for mark in b"\n#")
            line_count = newline_count or int(np.count_nonzero(chunk == ord("\r")))
            if not line_count:
                return
            point_count += line_count - comment_count
            check_point_count(point_count)


def make_damaged_line_error(line: int, layout: str) -> InputRejectedError:
    return InputRejectedError(
        Message(
            "line {line} is damaged: expected the numbers '{layout}'; export the scan again",
            id="scan.line_damaged",
            line=line,
            layout=layout,
        )
    )


@dataclass(frozen=True)
class RowReader:
    """A reader of lines of numbers that reports a bad line by its line number."""

    columns: tuple[str, ...]
    allow_nan: bool = False
    # None stands for any run of spaces and tabs.
    separator: str | None = None

    def read(self, path: Path, skip_count: int = 0, max_count: int | None = None) -> FloatArray:
        """Return up to `max_count` rows after `skip_count` lines, without blank lines and #
        comments.
        """
        with open_text(path) as text:
            table = self._parse(self._iter_lines(text, skip_count), max_count)
        if table is None:
            raise make_damaged_line_error(
                self._find_first_bad_line(path, skip_count), " ".join(self.columns)
            )
        return table

    def _iter_lines(self, text: TextIO, skip_count: int) -> Iterator[str]:
        """Return the lines after `skip_count`, with decimal commas replaced by points."""
        lines = islice(text, skip_count, None)
        return lines if self.separator == "," else map(methodcaller("replace", ",", "."), lines)

    def _parse(self, lines: Iterable[str], max_count: int | None = None) -> FloatArray | None:
        try:
            table = np.loadtxt(lines, delimiter=self.separator, ndmin=2, max_rows=max_count)
        except ValueError:
            return None
        if not table.size:
            return np.empty((0, len(self.columns)))
        is_valid = table.shape[1] == len(self.columns) and (
            self.allow_nan or np.isfinite(table).all()
        )
        return table if is_valid else None

    def _find_first_bad_line(self, path: Path, skip_count: int) -> int:
        """Return the 1-based line number. NumPy's own message counts only rows of numbers."""
        line_count = skip_count
        with open_text(path) as text:
            lines = self._iter_lines(text, skip_count)
            while (batch := list(islice(lines, BATCH_LINES))) and self._parse(batch) is not None:
                line_count += len(batch)
        bad_indices = (index for index, line in enumerate(batch) if self._parse([line]) is None)
        return line_count + next(bad_indices, 0) + 1


MAX_PLY_HEADER_BYTES = 1 << 16
# NumPy's byte-order character for each PLY format.
BYTE_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
# NumPy's code for each of PLY's types, which have a name from C and a name with their size.
_C_DTYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
_C_DTYPES |= {"long": "i8", "ulong": "u8", "float": "f4", "double": "f8"}
_PLY_DTYPES = _C_DTYPES | {np.dtype(code).name: code for code in _C_DTYPES.values()}
_HEADER_END_PATTERN = re.compile(rb"^[ \t]*end_header[ \t]*\r?\n", re.M)


class PlyProperty(NamedTuple):
    name: str
    dtype: str
    # For a list, the dtype of its length prefix.
    length_dtype: str | None = None


class PlyElement(NamedTuple):
    name: str
    row_count: int
    properties: list[PlyProperty]

    @property
    def has_lists(self) -> bool:
        return any(field.length_dtype for field in self.properties)

    @property
    def scalars(self) -> list[PlyProperty]:
        return [field for field in self.properties if not field.length_dtype]


class PlyHeader(NamedTuple):
    line_count: int
    size_bytes: int
    byte_order: str
    before_vertices: list[PlyElement]
    vertices: PlyElement


def read_ply_header(path: Path) -> PlyHeader:
    """Return the header of the PLY file at `path`, which must list vertices with x, y and z."""
    with path.open("rb") as file:
        prefix = file.read(MAX_PLY_HEADER_BYTES)
    end = _HEADER_END_PATTERN.search(prefix)
    # Only comments can hold anything but ASCII, and exporters write them in any encoding.
    lines = prefix[: end and end.end()].decode("ascii", "ignore").rstrip().lower().split("\n")
    if lines[0].strip() != "ply":
        raise InputRejectedError(
            Message(
                "line 1 is not the header of a PLY file; export the scan again", id="scan.not_ply"
            )
        )
    try:
        byte_order, elements = _parse_ply_header(lines)
        vertex_index = [element.name for element in elements].index("vertex")
        if end and {"x", "y", "z"} <= {field.name for field in elements[vertex_index].scalars}:
            return PlyHeader(
                len(lines), end.end(), byte_order, elements[:vertex_index], elements[vertex_index]
            )
    except (ValueError, LookupError):
        pass
    raise InputRejectedError(
        Message(
            "the header, up to line {line}, is cut off or lists no vertices with x, y and z; "
            "export the scan again as a point cloud",
            id="scan.ply_header_invalid",
            line=len(lines),
        )
    )


def _parse_ply_header(lines: list[str]) -> tuple[str, list[PlyElement]]:
    format_name = ""
    elements: list[PlyElement] = []
    for line in lines:
        match line.split():
            case ["format", format_name, *_]:
                pass
            case ["element", name, row_count] if row_count.isdigit():
                elements.append(PlyElement(name, int(row_count), []))
            case ["property", "list", length_type_name, type_name, name]:
                elements[-1].properties.append(
                    PlyProperty(name, _PLY_DTYPES[type_name], _PLY_DTYPES[length_type_name])
                )
            case ["property", type_name, *name_parts] if name_parts:
                elements[-1].properties.append(
                    PlyProperty(" ".join(name_parts), _PLY_DTYPES[type_name])
                )
            case ["element" | "property", *_]:
                raise ValueError(line)
    return BYTE_ORDERS[format_name], elements


INTENSITY_PROPERTY_PATTERN = re.compile(r"(scalar_)?(intensity|reflectance|reflectivity|gr[ae]y)|i")


def read_ply(path: Path) -> PointCloud:
    """Return the vertices of the PLY point cloud or mesh at `path`. Later elements are not read."""
    header = read_ply_header(path)
    check_point_count(header.vertices.row_count)
    try:
        with np.errstate(invalid="ignore"):
            read_vertices = _read_binary_vertices if header.byte_order else _read_ascii_vertices
            columns = read_vertices(path, header)
            x, y, z = (np.ascontiguousarray(columns[axis], np.float64) for axis in "xyz")
            return PointCloud(x, y, z, _extract_ply_intensity(columns))
    except (ValueError, LookupError, OverflowError) as error:
        raise InputRejectedError(
            Message(
                "the data after line {line} is cut off or does not match the header; "
                "copy or export the scan again",
                id="scan.ply_data_mismatch",
                line=header.line_count,
            )
        ) from error


def _read_ascii_vertices(path: Path, header: PlyHeader) -> dict[str, FloatArray]:
    vertices = header.vertices
    skip_count = header.line_count + sum(element.row_count for element in header.before_vertices)
    names = tuple(field.name for field in vertices.scalars)
    if vertices.has_lists:
        with open_text(path) as text:
            lines = islice(text, skip_count, skip_count + vertices.row_count)
            table = np.array([_drop_lists(line.split(), vertices) for line in lines], np.float64)
    else:
        table = RowReader(names, allow_nan=True).read(path, skip_count, vertices.row_count)
    if len(table) < vertices.row_count:
        raise InputRejectedError(
            Message(
                "the file is cut off at line {line}, after {found} of {promised} points; "
                "copy or export it again",
                id="scan.ply_truncated",
                line=skip_count + len(table),
                found=len(table),
                promised=vertices.row_count,
            )
        )
    return dict(zip(names, table.T, strict=True))


def _drop_lists(tokens: list[str], element: PlyElement) -> list[str]:
    scalars, index = [], 0
    for field in element.properties:
        if field.length_dtype:
            index += int(tokens[index])
        else:
            scalars.append(tokens[index])
        index += 1
    return scalars


def _read_binary_vertices(path: Path, header: PlyHeader) -> dict[str, FloatArray]:
    vertices, byte_order = header.vertices, header.byte_order
    with path.open("rb") as file:
        file.seek(header.size_bytes)
        for element in header.before_vertices:
            _read_scalar_bytes(file, element, byte_order, path.stat().st_size)
        content = _read_scalar_bytes(file, vertices, byte_order, path.stat().st_size)
    table = np.frombuffer(content, _make_row_dtype(vertices, byte_order), vertices.row_count)
    return {field.name: table[f"f{index}"] for index, field in enumerate(vertices.scalars)}


def _make_row_dtype(element: PlyElement, byte_order: str) -> np.dtype[np.void]:
    return np.dtype([("", byte_order + field.dtype) for field in element.scalars])


def _read_scalar_bytes(
    file: BinaryIO, element: PlyElement, byte_order: str, file_size: int
) -> bytes:
    """Return the rows of `element`, read from `file`, without their list properties."""
    if not element.has_lists:
        return file.read(
            min(element.row_count * _make_row_dtype(element, byte_order).itemsize, file_size)
        )
    content = bytearray()
    for _ in range(element.row_count):
        for field in element.properties:
            size = np.dtype(field.dtype).itemsize
            if field.length_dtype:
                length_dtype = np.dtype(byte_order + field.length_dtype)
                (length,) = np.frombuffer(file.read(length_dtype.itemsize), length_dtype)
                file.seek(min(abs(int(length)) * size, file_size), os.SEEK_CUR)
            else:
                content += file.read(size)
    return bytes(content)


def _extract_ply_intensity(columns: Mapping[str, FloatArray]) -> FloatArray | None:
    for name, values in columns.items():
        if INTENSITY_PROPERTY_PATTERN.fullmatch(name):
            return values.astype(np.float64)
    for prefix in "", "diffuse_":
        bands = [columns.get(prefix + band) for band in ("red", "green", "blue")]
        if all(band is not None for band in bands):
            return np.asarray(LUMA_WEIGHTS @ np.array(bands, np.float64))
    return None


SHAPEGRABBER_ROWS = RowReader(("x", "y", "z", "intensity", "index"))
PROFILE_COUNT_PATTERN = re.compile(r"#:\s*Number of Profiles:\s*(\d{1,9})")
PROFILE_PATTERN = re.compile(r"#:Profile:\s*(\d{1,9})")


def read_3pi(path: Path) -> PointCloud:
    """Return the points of the ShapeGrabber .3pi file at `path`.

    The file has a # header, then for each profile a # line and a line for each return. The pose in
    the header is not applied: it could only rotate and translate the points, and the scanner's own
    view, in which no point occludes another, is the best one for measuring depth.
    """
    check_line_count(path)
    _check_3pi_structure(path)
    x, y, z, intensity = SHAPEGRABBER_ROWS.read(path).T[:4].copy()
    return PointCloud(x, y, z, intensity)


def _check_3pi_structure(path: Path) -> None:
    """Reject a file that is not a .3pi scan or is truncated, before its numbers are parsed."""
    line_count = profile_count = 0
    with open_text(path) as text:
        chunk = text.read(CHUNK_SIZE)
        if not chunk.lstrip().startswith("#"):
            raise InputRejectedError(
                Message(
                    "line 1 is not the header of a .3pi scan; export the scan again",
                    id="scan.not_3pi",
                )
            )
        declared_count = PROFILE_COUNT_PATTERN.search(chunk)
        while chunk := chunk + text.readline(CHUNK_SIZE):
            if len(chunk) - chunk.rfind("\n") > CHUNK_SIZE:
                raise make_damaged_line_error(
                    line_count + chunk.count("\n") + 1, " ".join(SHAPEGRABBER_ROWS.columns)
                )
            line_count += chunk.count("\n") + (not chunk.endswith("\n"))
            if last_profile := PROFILE_PATTERN.match(chunk, chunk.rfind("#:Profile:")):
                profile_count = int(last_profile[1]) + 1
            chunk = text.read(CHUNK_SIZE)
    if declared_count and 0 < profile_count < int(declared_count[1]):
        raise InputRejectedError(
            Message(
                "the file is cut off at line {line}, in profile {found} of {promised}; "
                "copy or export it again",
                id="scan.3pi_truncated",
                line=line_count,
                found=profile_count,
                promised=int(declared_count[1]),
            )
        )


# Exporters put a title, the number of points or the columns' names above the points.
MAX_XYZ_HEADER_LINES = 100
_NUMBER_PATTERN = r"[-+]?(?:\d+[.,]?\d*|\.\d+)(?:e[-+]?\d+)?|nan"


def read_xyz(path: Path) -> PointCloud:
    """Return the points of the XYZ file at `path`, whose lines start with x, y and z."""
    check_line_count(path)
    skip_count, reader = _detect_xyz_layout(path)
    columns = reader.read(path, skip_count).T
    x, y, z = columns[:3].copy()
    return PointCloud(x, y, z, _extract_xyz_intensity(columns[3:]))


def _detect_xyz_layout(path: Path) -> tuple[int, RowReader]:
    """Return the number of header lines and the reader for the lines after them."""
    with open_text(path) as text:
        lines = list(islice(iter(lambda: text.readline(1000), ""), MAX_XYZ_HEADER_LINES))
    for skip_count, line in enumerate(lines):
        for separator in ";", None, ",":
            tokens = line.lower().split(separator)
            if len(tokens) >= 3 and all(
                re.fullmatch(_NUMBER_PATTERN, token.strip()) for token in tokens
            ):
                names = ("x", "y", "z", *["value"] * (len(tokens) - 3))
                return skip_count, RowReader(names, allow_nan=True, separator=separator)
    raise InputRejectedError(
        Message(
            "no line starts with the numbers x, y and z; export the scan as PLY", id="scan.not_xyz"
        )
    )


def _extract_xyz_intensity(extra_columns: FloatArray) -> FloatArray | None:
    """Return the intensity, if any. After z, exporters write an intensity, a color or a normal."""
    if len(extra_columns) == 1:
        return np.array(extra_columns[0])
    for first in range(len(extra_columns) % 3, len(extra_columns), 3):
        color = extra_columns[first : first + 3]
        if color.max(initial=0) > 1 and np.all(color == np.clip(np.rint(color), 0, 255)):
            return np.asarray(LUMA_WEIGHTS @ color)
    return None


READERS = {".3pi": read_3pi, ".ply": read_ply, ".xyz": read_xyz, ".asc": read_xyz, ".pts": read_xyz}


def read_point_cloud(path: Path) -> PointCloud:
    """Return the valid points of the scan at `path`, whose suffix selects the reader."""
    reader = READERS.get(path.suffix.lower())
    if reader is None:
        raise InputRejectedError(
            Message(
                "scans of this kind are not read; export it as a point cloud, in PLY or XYZ",
                id="scan.unsupported_format",
            )
        )
    try:
        if not path.stat().st_size:
            raise InputRejectedError(
                Message("the file is empty; copy or export the scan again", id="scan.empty_file")
            )
        return drop_placeholders(reader(path))
    except OSError as error:
        cause = error.strerror or str(error)
        raise InputRejectedError(
            Message("the file cannot be read: {cause}", id="scan.unreadable", cause=cause)
        ) from error


@contextmanager
def attach_file_to_errors(path: Path | str) -> Iterator[None]:
    """Re-raise any `InputRejectedError` with `path` as its file."""
    try:
        yield
    except InputRejectedError as error:
        raise InputRejectedError(error.message, str(path)) from error

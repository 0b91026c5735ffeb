"""Reading of a CSV table of measurements, with one piece per row, for `cork compare`."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cork_host.dataset.feature_table import FeatureTable
from cork_host.util.grade_order import sort_grades, validate_grades
from cork_host.util.text_input import read_text
from cork_shared.core.errors import CorkError
from cork_shared.feature_registry import Feature, FeatureSet
from cork_shared.util.names import find_grade, normalize_name

_NUMBER_PATTERN = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,2})?", re.IGNORECASE)
_THOUSANDS_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_MAX_FIXED_VALUE = 2.0**40
_ID_HEADING_PATTERN = re.compile(
    r"(?:.*[ _.-])?id|id[ _.-].*|index|[ií]ndice|row|serial|code|c[oó]digo|#"
)
# In fewer rows, a true measurement could be monotonic by chance.
_MIN_MONOTONIC_ROWS = 12


@dataclass(frozen=True)
class MeasurementTable:
    examples: FeatureTable
    # Text columns, and row numbers, which would leak the label in a table sorted by grade.
    excluded_columns: tuple[str, ...]


@dataclass(frozen=True)
class _Sheet:
    path: Path
    delimiter: str
    header: list[str]
    # The cells of each row, keyed by line number.
    rows: dict[int, list[str]]

    def find_column(self, name: str) -> int:
        keys = [normalize_name(heading) for heading in self.header]
        if keys.count(normalize_name(name)) != 1:
            columns = ", ".join(filter(None, self.header))
            raise CorkError(f"{self.path}: needs exactly one column '{name}'; it has {columns}")
        return keys.index(normalize_name(name))

    def get_cells(self, column: int) -> dict[int, str]:
        return {line: row[column] if column < len(row) else "" for line, row in self.rows.items()}

    def make_cell_error(self, line: int, column: int, problem: str) -> CorkError:
        cell = f"line {line}, column '{self.header[column]}': '{self.get_cells(column)[line]}'"
        return CorkError(f"{self.path}: {cell} {problem}")


def read_table(
    path: Path, grade_column: str, ignore: Sequence[str], grade_order: Sequence[str] = ()
) -> MeasurementTable:
    """Return the features and labels in the CSV file at `path`.

    `grade_column` and `ignore` are column headings. `grade_order` lists the grades, best first; if
    it is empty, the order is inferred from their names.
    """
    sheet = _read_sheet(path, grade_column)
    if not sheet.rows:
        raise CorkError(f"{path}: has no rows below its header; add one for each piece")
    ignored_columns = {sheet.find_column(name) for name in (grade_column, *ignore)}
    candidate_columns = [
        column for column in range(len(sheet.header)) if column not in ignored_columns
    ]
    numeric_columns = [
        index
        for index in candidate_columns
        if re.search(r"^\W*\d", "\n".join(sheet.get_cells(index).values()), re.M)
    ]
    _check_decimal_mark(sheet, numeric_columns)
    numbers = {column: _parse_numbers(sheet, column) for column in numeric_columns}
    columns = [
        column
        for column in numeric_columns
        if not _is_id_column(sheet.header[column], numbers[column])
    ]
    grades, labels = _parse_grades(sheet, sheet.find_column(grade_column), grade_order)
    if not columns:
        raise CorkError(f"{path}: no column of measurements is left; ignore fewer")

    values = np.array([numbers[column] for column in columns]).T
    # One common factor fills the fixed-point range and preserves the order of distances.
    values *= 2.0 ** math.floor(math.log2(_MAX_FIXED_VALUE / (np.abs(values).max() or 1)))
    features = tuple(
        Feature(str(column), "", sheet.header[column], is_sqrt_scaled=min(numbers[column]) >= 0)
        for column in columns
    )
    feature_set = FeatureSet(
        "table", "table", features, tuple(feature.name for feature in features)
    )
    fixed_values = np.round(values).astype(np.int64)[:, None, :]
    examples = FeatureTable.create(feature_set, grades, np.array(labels, np.int64), fixed_values)
    excluded_headings = (
        sheet.header[column] for column in candidate_columns if column not in columns
    )
    return MeasurementTable(examples, tuple(filter(None, excluded_headings)))


def _is_id_column(heading: str, numbers: Sequence[float]) -> bool:
    """Return whether a column numbers the pieces, even with deleted, repeated or sorted rows."""
    if _ID_HEADING_PATTERN.fullmatch(normalize_name(heading)):
        return True
    if len(numbers) < 2 or not all(number.is_integer() for number in numbers):
        return False
    if len(numbers) >= _MIN_MONOTONIC_ROWS and set(np.sign(np.diff(numbers))) in ({1}, {-1}):
        return True
    # Measured values that lie so close together would often be equal, too.
    steps = Counter(np.diff(sorted(numbers)).tolist())
    repeats = steps.pop(0, 0)
    return repeats <= len(numbers) // 20 and max(steps.values(), default=0) > len(numbers) / 2


def _read_sheet(path: Path, grade_column: str) -> _Sheet:
    """Return the sheet whose header is the first row that has `grade_column`."""
    text = read_text(path)
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise CorkError(f"{path}: line {reader.line_num}: {error}; save it as CSV") from None
        for header_line, header in rows:
            if len(header) > 1 and normalize_name(grade_column) in map(normalize_name, header):
                body = {line: row for line, row in rows if line > header_line and any(row)}
                for line in (line for line, row in body.items() if any(row[len(header) :])):
                    raise CorkError(f"{path}: line {line} has more cells than the header; mend it")
                return _Sheet(path, delimiter, header, body)
    raise CorkError(
        f"{path}: no column is named '{grade_column}'; check --grade-column, and save as CSV UTF-8"
    )


def _parse_grades(sheet: _Sheet, column: int, order: Sequence[str]) -> tuple[list[str], list[int]]:
    cells = sheet.get_cells(column)
    grade_counts = Counter(map(normalize_name, cells.values()))
    for line, cell in cells.items():
        if not cell or grade_counts[normalize_name(cell)] == 1:
            raise sheet.make_cell_error(
                line, column, "is no other row's grade; mend it or delete the row"
            )
    names = list({normalize_name(cell): cell for cell in cells.values()}.values())
    grades = list(order) or sort_grades(
        names,
        sheet.path,
        lambda listed: CorkError(
            f"{sheet.path}: cannot tell the order of the grades {listed}; "
            "give it as --grade-order A,B,C"
        ),
    )
    validate_grades(grades, sheet.path)
    labels = []
    for line, cell in cells.items():
        if (grade := find_grade(cell, grades)) is None:
            raise sheet.make_cell_error(line, column, "is not in --grade-order; add it")
        labels.append(grade)
    return grades, labels


def _check_decimal_mark(sheet: _Sheet, columns: Sequence[int]) -> None:
    """Reject a mark that is unusual for the delimiter if it might be a thousands separator."""
    expected_mark, other_mark = (",", ".") if sheet.delimiter == ";" else (".", ",")
    cells = [
        (line, column, cell) for column in columns for line, cell in sheet.get_cells(column).items()
    ]
    suspect_cells = [entry for entry in cells if other_mark in entry[2]]
    is_mixed = any(expected_mark in cell for _, _, cell in cells)
    if suspect_cells and (
        is_mixed or all(_THOUSANDS_PATTERN.fullmatch(cell) for _, _, cell in suspect_cells)
    ):
        line, column, cell = suspect_cells[0]
        if _NUMBER_PATTERN.fullmatch(cell):
            advice = "could mean thousands or decimals; use one decimal mark and no grouping"
            raise sheet.make_cell_error(line, column, advice)


def _parse_numbers(sheet: _Sheet, column: int) -> list[float]:
    numbers = []
    for line, cell in sheet.get_cells(column).items():
        if not _NUMBER_PATTERN.fullmatch(cell):
            raise sheet.make_cell_error(
                line, column, "is not a plain number; mend it, or --ignore the column"
            )
        numbers.append(float(cell.replace(",", ".")))
    return numbers

import numpy as np
import pytest

from cork_host.studies.table import read_table
from cork_shared.core.errors import CorkError
from tests.support.command_line import run_cork

CLEAN_CSV = "id,C,area,pores\n1,1,0.5,12\n2,1,1.25,7\n3,2,3.5,1200\n4,2,0,0\n"


def read_csv_text(tmp_path, text, ignore=("id",), order=()):
    (tmp_path / "table.csv").write_bytes(text.encode())
    return read_table(tmp_path / "table.csv", "C", ignore, order)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
        CLEAN_CSV.replace(",", ";").replace(".", ","),
        CLEAN_CSV.replace(",", "\t"),
        CLEAN_CSV.replace(",", ", ").replace("C", "c"),
        CLEAN_CSV.replace("\n", ",see box 2\n"),
        "Lot 7, March\n\n" + CLEAN_CSV.replace("\n", ",,\n") + ",,,,,\n\n",
    ],
)
def test_read_table_accepts_spreadsheet_dialects(tmp_path, text):
    examples = read_csv_text(tmp_path, text).examples
    assert examples.labels.tolist() == [0, 0, 1, 1]
    values = examples.values[:, 0] / examples.values.max() * 1200
    assert np.allclose(values, [[0.5, 12], [1.25, 7], [3.5, 1200], [0, 0]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            CLEAN_CSV.replace("1200", '"1,200"'),
            "line 4, column 'pores': '1,200' could mean thousands",
        ),
        (CLEAN_CSV.replace("1.25", ""), "line 3, column 'area': '' is not a plain number"),
        (CLEAN_CSV.replace("1.25", "nan"), "line 3, column 'area'"),
        (CLEAN_CSV.replace("1.25", "1,25"), "line 3 has more cells"),
        (CLEAN_CSV.replace("C", "class"), "no column is named 'C'"),
        (CLEAN_CSV.replace("3,2", "3,"), "line 4, column 'C'"),
        (CLEAN_CSV + "Total,6,5.25,1219\n", "line 6, column 'C'"),
        ("", "no column is named 'C'"),
    ],
)
def test_read_table_rejects_ambiguous_cell_with_line_number(tmp_path, text, cause):
    with pytest.raises(CorkError, match=cause):
        read_csv_text(tmp_path, text)


def test_read_table_excludes_id_heading(tmp_path):
    table = read_csv_text(tmp_path, CLEAN_CSV, ignore=())
    assert (table.excluded_columns, table.examples.values.shape[2]) == (("id",), 2)


def test_read_table_uses_grade_order(tmp_path):
    assert read_csv_text(tmp_path, CLEAN_CSV, order=("2", "1")).examples.labels.tolist() == [
        1,
        1,
        0,
        0,
    ]


def test_compare_scores_every_method_on_table(tmp_path):
    rng = np.random.default_rng(0)
    rows = [f"{n},{'ABC'[n // 30]},{n // 30 + rng.normal(0, 0.1):.4f}" for n in range(90)]
    (tmp_path / "t.csv").write_text("\n".join(["id,C,area", *rows]))
    result = run_cork(
        "compare", tmp_path / "t.csv", "--grade-column", "C", "--ignore", "id", "--json"
    )
    assert len({record["method"] for record in result.records}) == 8
    assert max(record["error"] for record in result.records) < 0.05


@pytest.mark.parametrize(
    ("heading", "numbers"),
    [
        ("no", [n for n in range(1, 42) if n != 7]),
        ("no", [*range(1, 40), 39]),
        ("no", [*range(1010, 1210, 10), *range(2010, 2210, 10)][::-1]),
        ("no", np.random.default_rng(1).permutation(44)[:40].tolist()),
        ("time", [n * n for n in range(40)]),
        ("Cork ID", np.random.default_rng(1).integers(0, 9999, 40).tolist()),
    ],
)
def test_read_table_excludes_row_number_column(tmp_path, heading, numbers):
    pores, areas = np.random.default_rng(2).integers(0, (30, 900), (40, 2)).T
    rows = [f"{number},{n // 20},{pores[n]},{areas[n]}\n" for n, number in enumerate(numbers)]
    assert read_csv_text(
        tmp_path, f"{heading},C,N,area\n" + "".join(rows), ()
    ).excluded_columns == (heading,)

"""Every screen, route and dataset command, on 0, 1 and 12 grades and on grades with no pieces."""

import shutil

import pytest
from click.testing import CliRunner

from cork_host.cli.verbs import cork
from cork_host.synthetic.datasets import TRADE_NAMES
from cork_host.workbench.app import create_app
from cork_host.workbench.context import Workbench
from cork_shared.core.errors import CorkError
from tests.support.workbench import raise_no_rig, serve_workbench

# The number of pieces in each directory of the product.
LAYOUTS = {
    "no pieces": {},
    "0 grades": {"_unsorted": 21},
    "1 grade": {"Flor": 21},
    "1 grade of 1 piece": {"Flor": 1},
    "1 empty grade": {"Flor": 0, "_unsorted": 2},
    "2 grades of 1 piece": {"Flor": 1, "Extra": 1},
    "only empty grades": {"Flor": 0, "Extra": 0, "Superior": 0},
    "empty first and last grade": {"Flor": 0, "Extra": 21, "Superior": 0},
    "empty middle grade": {"Flor": 11, "Extra": 0, "Superior": 11},
    "12 grades": dict.fromkeys(TRADE_NAMES, 3),
}
MAX_GRADE_COUNT = 12


def list_grades(layout):
    return [name for name in LAYOUTS[layout] if name != "_unsorted"]


def create_workspace(root, dataset, layout, lists_grades=True):
    directory = root / "Cork"
    directory.mkdir(parents=True)
    photos = iter(sorted(dataset.glob("*/*_[ab].png")))
    for name, piece_count in LAYOUTS[layout].items():
        (directory / name).mkdir()
        for _ in range(2 * piece_count):
            shutil.copy(next(photos), directory / name)
    (directory / "diameter.txt").write_text("24\n")
    if lists_grades and (grades := list_grades(layout)):
        (directory / "grades.txt").write_text("\n".join(grades))
    return directory


class ProductClient:
    """Calls the routes of the product Cork. A route may refuse a request, but not crash."""

    def __init__(self, root):
        app = create_app(Workbench(root, raise_no_rig))
        app.testing = True
        self._client = app.test_client()

    def get(self, path, **query):
        while True:
            response = self._client.get(f"/api/{path}", query_string={"product": "Cork"} | query)
            assert response.status_code == 200, (path, response.json)
            if not response.is_json or "measuring" not in response.json:
                return response.json

    def post(self, path, **body):
        """Return the error message, or None if the request succeeded."""
        response = self._client.post(f"/api/{path}", json={"product": "Cork"} | body)
        assert response.status_code in (200, 409), (path, response.json)
        if "job" not in response.json:
            return response.json.get("error")
        while not (job := self.get(f"jobs/{response.json['job']}")["job"])["finished"]:
            pass
        return job["error"] and job["error"]["text"]

    def read_screens(self):
        """Return the data of the Grades screen."""
        for path in "state", "model", "sorters", "lots", "rig":
            self.get(path)
        screen_data = self.get("grades")
        for grade in screen_data["grades"][:-1]:
            for steps in -1, 0, 1:
                self.get("lines", grade=grade, steps=steps)
        for piece in list_pieces(screen_data)[:1]:
            self.get("pieces/facts", id=piece["id"])
            self.get("pieces/picture", id=piece["id"])
        return screen_data


def list_pieces(screen_data):
    return [
        piece for pieces in (screen_data["unsorted"], *screen_data["graded"]) for piece in pieces
    ]


@pytest.mark.parametrize("lists_grades", [True, False])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_routes_show_every_piece(dataset, tmp_path, layout, lists_grades):
    create_workspace(tmp_path, dataset, layout, lists_grades)
    screen_data = ProductClient(tmp_path).read_screens()
    assert len(list_pieces(screen_data)) == sum(LAYOUTS[layout].values())
    if lists_grades:
        counts = dict(zip(screen_data["grades"], map(len, screen_data["graded"]), strict=True))
        assert counts == {grade: LAYOUTS[layout][grade] for grade in list_grades(layout)}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_routes_edit_without_losing_pieces(dataset, tmp_path, layout):
    create_workspace(tmp_path, dataset, layout)
    client, grades = ProductClient(tmp_path), list_grades(layout)
    error = client.post("model/train")
    assert error is None if len(grades) == MAX_GRADE_COUNT else "; " in error
    if client.post("sorters/start") is None:
        for sorter in "Ana", "Rui":
            client.post("sorters/add", name=sorter)
            turn = client.get("sorters/turn", sorter=sorter)
            for index in range(len(turn["showings"])):
                answer = {"test": turn["test"], "sorter": sorter, "grade": grades[-1]}
                assert client.post("sorters/answer", showing=index, **answer) is None
    for path, body in (
        ("rules/add", {"defect": "largest_pore", "size": "2", "grade": "Flor"}),
        ("lines/sort", {}),
        ("grades/order", {"names": grades[::-1]}),
        ("grades/merge", {"grade": "Extra", "into": "Flor"}),
        ("grades/rename", {"grade": "Flor", "name": "Top"}),
        ("grades/add", {"name": "Waste"}),
        ("grades/split", {"grade": "Top", "name": "Lower"}),
        ("sorters/file", {}),
        ("grades/name", {"names": ["A", "B"]}),
    ):
        client.post(path, **body)
        assert len(list_pieces(client.read_screens())) == sum(LAYOUTS[layout].values()), path


def test_model_route_headline_matches_table_after_rule(product):
    client = ProductClient(product.root)
    assert client.post("rules/add", defect="largest_pore", size="0.1", grade="Extra") is None
    assert client.post("model/train") is None
    training = client.get("model")["training"]
    rows = training["confusion"]
    error = 1 - sum(row[index] for index, row in enumerate(rows)) / sum(map(sum, rows))
    assert f"gets {error:.0%} wrong with the rules" in training["verdict"]


@pytest.mark.parametrize("verb", ["train", "evaluate", "compare", "study", "measure", "grade"])
@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "12 grades"])
def test_dataset_commands_succeed_or_explain(dataset, model, tmp_path, monkeypatch, layout, verb):
    directory = create_workspace(tmp_path, dataset, layout)
    monkeypatch.chdir(tmp_path)
    arguments = {
        "train": [directory, "-o", "new.cork"],
        "study": [directory, "-o", "study.html"],
        "evaluate": [model, directory],
        "grade": [model, directory],
    }.get(verb, [directory])
    try:
        CliRunner().invoke(cork, [verb, *map(str, arguments)], catch_exceptions=False)
    except CorkError as error:
        assert "; " in str(error)
    else:
        assert verb in ("evaluate", "measure", "grade")


@pytest.mark.parametrize("verb", ["train", "compare"])
def test_dataset_commands_accept_12_grades(dataset, tmp_path, monkeypatch, verb):
    directory = create_workspace(tmp_path, dataset, "12 grades")
    monkeypatch.chdir(tmp_path)
    options = ["-o", "new.cork"] if verb == "train" else []
    result = CliRunner().invoke(cork, [verb, str(directory), *options], catch_exceptions=False)
    assert ", ".join(TRADE_NAMES) in result.output


@pytest.mark.parametrize("layout", ["0 grades", "1 grade", "only empty grades", "12 grades"])
def test_screens_render_in_browser(visit, dataset, tmp_path, layout):
    create_workspace(tmp_path, dataset, layout)
    if layout == "12 grades":
        assert ProductClient(tmp_path).post("model/train") is None
    statuses = set()
    with serve_workbench(tmp_path) as url:
        page = visit(
            url, prepare=lambda page: page.on("response", lambda r: statuses.add(r.status))
        )
        for screen in "grades", "model", "sorters", "lots":
            page.goto(f"{url}#/{screen}")
            page.locator(f".screen.{screen} :is(h1, h2)").first.wait_for()
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert max(statuses) < 400

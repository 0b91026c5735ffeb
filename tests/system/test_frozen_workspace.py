"""A workspace, two rigs, an export and a backup of release bb6fa0f open as they did in it.

Never regenerate `frozen/workspace/bb6fa0f.tar.xz`. The release wrote it from synthetic cork, by
its commands, link requests and HTTP routes; only `.cork-cache` was left out. The JSON files beside
it hold what the release then said. The archive contains `workspace/`, the state directories
`rig-a/` and `rig-b/`, rig B's export in `stick/`, and `rig-b-backup.zip`. Its history, in order:

1. Rig A creates the product Rolhas (Flor, Extra, Superior, Fraca), and collects 4 reference corks,
   4 + 3 + 3 + 3 samples and 1 unsorted piece. After a pull, one Flor is undone (`.undone/`).
2. The workbench adds 11 photographed samples and a rule, trains, and sends the model. Rig A
   passes a reference check.
3. Rig A grades the lot Fardo 1 (received): 6 pieces and a refused one. The 2nd is corrected, and
   becomes a sample; the 3rd is undone; a correction of the 4th and an undo of the 5th are taken
   back. A tray of 7 pieces and 4 reference corks follows, and then a refused tray.
4. Rig A renames the product to Rolhas 24 and Fraca to Terceira, and is pulled. The workbench
   renames Flor to Ótima, splits Primeira from Superior, trains, and sends the model with those
   names (`.names-sent.json`). Rig A grades Fardo 2 (sorted): 6 pieces, and a tray that is undone.
   All of rig A is pulled.
5. Rig B creates Discos (A, B, C, D; 26.5 mm), teaches 2 + 1 + 1 + 1 and is pulled. It merges D into
   C and splits A into A1 and A2. It creates Rolhas 24 from the model and, with no reference check,
   so that all are unsure, grades 3 pieces in a lot that is also named Fardo 2, and 2 in Caixa 7.
   After a pull the workbench renames Discos to Discos de champanhe, which the rig is never told.
6. NOT PULLED, but in the export: rig B teaches one A2, one C and one unsorted piece of Discos, and
   leaves Fardo 3 open with 2 unsure pieces, the first corrected to Terceira, and a refused one.
7. Lots from photos: Entrega has a part with a tray and a refused tray, a part with 3 pieces and a
   refused one, and a part of 2 whose adding was undone (`.withdrawn/`). Amostra has 4 pieces.
   Resto has parts of 3 and 2.
8. A test of the sorters: Turno 1 finishes, and Turno 2 gives 5 answers. Each is an undo step.
9. `lots.json`: details and terms for Fardo 1 (a term on Flor, the name of its time), Fardo 2 (a
   customer; origin corrected to received; reference lot Amostra), Entrega (a supplier) and Caixa 7
   (a customer). Amostra is renamed to Amostra acordada, and gets a term that fails. Prices are set
   under both Rolhas and Rolhas 24. A graded piece of Fardo 1 and an unsure one of Fardo 2 are
   settled.
10. The last changes, which `test_undo_matches_release` reverts from the end: Resto's second part
    is separated as Resto B; Caixa 7 is joined to Entrega; Primeira is merged into Superior, unsent;
    a piece of Entrega is settled; a Terceira sample is removed; Fardo 1 is renamed to Fardo nº 1;
    an Extra sample is moved to Ótima; Extra's price changes. One more change, to Resto's party,
    was undone and can be redone.

The recordings include the release's faults: the join made Entrega's supplier a customer, and the
two rigs' lots named Fardo 2 are one lot. Change a recorded value only in a commit that says why.
"""

import hashlib
import shutil

import pytest

from cork_host import journal
from cork_host.sync.discovery import run_simulated_rig
from tests.support import rigs
from tests.support.golden import assert_matches, load_json, run_json_command
from tests.support.paths import FROZEN_DIRECTORY
from tests.support.pulling import map_sample_directories, pull_from_rig, teach_samples
from tests.support.workbench_client import run_workbench

pytestmark = pytest.mark.laptop

RECORDINGS = FROZEN_DIRECTORY / "workspace"
UNDO_COUNT = 8
# Step 4 renamed these after Fardo 1 was graded. The release still showed its old names.
RENAMES = {"Rolhas": "Rolhas 24", "Flor": "Ótima", "Fraca": "Terceira"}
TRAINING_KEYS = "grades", "confusion", "verdict", "advice"
# Of `cork status`: they depend on the machine, the clock or the installed version.
VOLATILE_KEYS = {"version", "storage"}


def extract_fixture(directory):
    shutil.unpack_archive(RECORDINGS / "bb6fa0f.tar.xz", directory, filter="data")
    return directory


@pytest.fixture
def fixture_directory(tmp_path):
    return extract_fixture(tmp_path)


def list_datasets(workspace):
    """Return a line for each dataset's photo, with its digest, and for each of its text files."""
    lines = []
    for path in workspace.glob("*/**/*.*"):
        name = path.relative_to(workspace).as_posix()
        if "/." in f"/{name}":
            continue
        if path.suffix == ".txt":
            lines.append(f"{name}: {path.read_text(encoding='utf-8').splitlines()}")
        elif path.suffix in (".jpg", ".webp", ".cork"):
            lines.append(f"{name}: {hashlib.sha256(path.read_bytes()).hexdigest()[:8]}")
    return sorted(lines)


def read_undo_labels(client):
    state = client.get("/state")
    return {action: state[action] and state[action]["label"] for action in ("undo", "redo")}


def read_lots(client):
    """Return each lot's counts, verdict, details, parts and prices, as the workbench shows them."""
    keys = "lot", "pieces", "grades", "unsure", "refused", "settled", "verdict", "details", "prices"
    overviews = [
        client.get("/lots/overview", lot=lot["lot"]) for lot in client.get("/lots")["lots"]
    ]
    return [
        {key: overview[key] for key in keys}
        | {"parts": [[part["rig"], part["pieces"]] for part in overview["parts"]]}
        for overview in overviews
    ]


def read_product(client, name):
    ranking, model = client.get("/grades", product=name), client.get("/model", product=name)
    training = model["training"]
    return {
        "grades": ranking["grades"],
        "graded": [[tile["name"] for tile in tiles] for tiles in ranking["graded"]],
        "unsorted": [tile["name"] for tile in ranking["unsorted"]],
        "references": sorted(tile["name"] for tile in ranking["references"]),
        "model_state": model["state"],
        "rules": model["rules"],
        "training": training and {key: training[key] for key in TRAINING_KEYS},
        "sorter_test": client.get("/sorters", product=name)["test"],
    }


def observe_commands(directory):
    lots = run_json_command(["lots", "workspace"], directory)
    reports = {
        lot["lot"]: run_json_command(["report", "workspace", "--lot", lot["lot"]], directory)
        for lot in lots["records"]
    }
    return {"lots": lots, "reports": reports, "datasets": list_datasets(directory / "workspace")}


def observe_workbench(directory):
    with run_workbench(directory / "workspace") as client:
        return read_undo_labels(client) | {
            "lots": read_lots(client),
            "products": [
                [name, read_product(client, name)] for name in client.get("/state")["products"]
            ],
        }


def observe_undo(directory):
    """Redo once, undo that and `UNDO_COUNT` more, and return the state after each step."""
    workspace, steps = directory / "workspace", []
    initial_files = set(list_datasets(workspace))
    with run_workbench(workspace) as client:
        for action in ["redo"] + ["undo"] * (1 + UNDO_COUNT):
            result = client.post(f"/{action}", id=client.get("/state")[action]["id"])["result"]
            files = set(list_datasets(workspace))
            steps.append(
                read_undo_labels(client)
                | {"result": result, "lots": read_lots(client)}
                | {"added": sorted(files - initial_files), "removed": sorted(initial_files - files)}
            )
    return steps


def observe_pull(directory, target, *options):
    pulled = run_json_command(["pull", target, *options], directory)
    return {
        "exit_status": pulled["exit_status"],
        "lots": run_json_command(["lots", target], directory),
        "datasets": list_datasets(directory / target),
    }


def run_rig(directory, name):
    return run_simulated_rig(directory / name, FROZEN_DIRECTORY / "format-2")


def observe_rig(directory, name, target):
    with run_rig(directory, name) as rig:
        port = "--port", rig.link
        (status,) = run_json_command(["status", *port], directory)["records"]
        return {
            "status": {key: value for key, value in status.items() if key not in VOLATILE_KEYS},
            "products": run_json_command(["product", "list", *port], directory),
            "pull": observe_pull(directory, target, *port),
        }


def observe_backup(directory):
    with run_rig(directory, "new-rig") as rig:
        restored = run_json_command(["restore", "rig-b-backup.zip", "--port", rig.link], directory)
        products = run_json_command(["product", "list", "--port", rig.link], directory)
    return {"exit_status": restored["exit_status"], "products": products}


def load_recording(name):
    return apply_renames(load_json(RECORDINGS / f"{name}.json"))


def apply_renames(value, names=None):
    """Return the recorded `value` with today's names in Fardo 1. No figure changes."""
    if isinstance(value, dict):
        names = RENAMES if value.get("lot") in ("Fardo 1", "Fardo nº 1") else names
        return {apply_renames(k, names): apply_renames(v, names) for k, v in value.items()}
    if isinstance(value, list):
        return [apply_renames(item, names) for item in value]
    return names.get(value, value) if names else value


def test_lots_and_reports_match_release(fixture_directory):
    assert_matches(load_recording("commands"), observe_commands(fixture_directory))


def test_workbench_matches_release(fixture_directory):
    assert_matches(load_recording("workbench"), observe_workbench(fixture_directory))


def test_undo_matches_release(fixture_directory):
    assert_matches(load_recording("undo"), observe_undo(fixture_directory))


def test_pull_into_empty_directory_matches_release(fixture_directory):
    assert_matches(load_recording("rig-a"), observe_rig(fixture_directory, "rig-a", "empty"))


def test_pull_of_remaining_samples_matches_release(fixture_directory):
    assert_matches(load_recording("rig-b"), observe_rig(fixture_directory, "rig-b", "workspace"))


def test_pull_from_export_matches_pull_from_rig(fixture_directory):
    actual = observe_pull(fixture_directory, "workspace", "--from", "stick")
    assert_matches(load_recording("rig-b")["pull"], actual)


def test_restore_matches_release(fixture_directory):
    assert_matches(load_recording("backup"), observe_backup(fixture_directory))


def test_redo_of_release_merge_keeps_samples_pulled_since(fixture_directory, photos):
    from cork_host.product.directory import redo_change, undo_change

    root = fixture_directory / "workspace"
    dataset = root / "Rolhas 24"
    while not (dataset / "Primeira").exists():
        undo_change(root, journal.get_latest_entries(root)[0].id)
    with rigs.run_rig(fixture_directory / "rig-a", photos) as rig:
        (sample_id,) = teach_samples(rig, "Primeira", 1)
        pull_from_rig(rig, root)
    unmerged = map_sample_directories(dataset)
    assert unmerged[sample_id] == "Primeira"
    merged = {name: grade.replace("Primeira", "Superior") for name, grade in unmerged.items()}
    for _ in range(2):
        redo_change(root, journal.get_latest_entries(root)[1].id)
        assert map_sample_directories(dataset) == merged
        undo_change(root, journal.get_latest_entries(root)[0].id)
        assert map_sample_directories(dataset) == unmerged

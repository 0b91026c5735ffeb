"""`run_cork_on_port` against a real `cork-rig` process, with reference corks and trays."""

from cork_host.sync.discovery import run_simulated_rig
from cork_shared.core.model import dump_model, load_model
from tests.support.paths import FROZEN_DIRECTORY
from tests.support.rigs import run_cork_on_port


def test_trigger_prints_for_trays_exactly_what_grade_prints(state_directory, reference_inputs):
    model, trays = reference_inputs / "matched.cork", reference_inputs / "trays"
    with run_simulated_rig(state_directory, trays) as rig:
        assert run_cork_on_port("flash", model, port=rig.link).exit_status == 0
        on_rig = run_cork_on_port("trigger", "--count", 2, "--json", port=rig.link)
    on_laptop = run_cork_on_port("grade", model, trays, "--json", laptop=True)
    assert (on_rig.exit_status, on_rig.stdout, len(on_rig.records)) == (
        on_laptop.exit_status,
        on_laptop.stdout,
        20,
    )


def test_check_rename_and_start_a_lot_from_the_laptop(state_directory, reference_inputs, tmp_path):
    guessing = load_model((reference_inputs / "matched.cork").read_bytes())
    guessing.at_baseline = True
    (model := tmp_path / "guessing.cork").write_bytes(dump_model(guessing))
    with run_simulated_rig(state_directory, reference_inputs / "darker") as rig:

        def run(*arguments):
            return run_cork_on_port(*arguments, port=rig.link)

        assert "--force" in run("flash", model).error_line
        assert "run 'cork check'" in run("flash", model, "--force").stdout
        checked = run("check", "--json")
        assert (checked.exit_status, checked.record["recognised"]) == (0, 4)
        renames = "--rename", "flor", "Top", "--rename", "Extra", "top"
        product = run("product", "edit", *renames, "--json").record
        assert (product["grades"], product["bins"]) == (["Top", "Superior"], [1, 3])
        assert run("lot", "start", "7", "--origin", "sorted", "--json").record["origin"] == "sorted"
        status = run("status", "--json").record
        assert (status["check_due"], status["warnings"]) == (False, [])
        assert status["last_check"] == checked.record
        assert status["version"] in run_cork_on_port("--version").stdout

        run("lot", "end")
        run(
            "product",
            "create",
            "Old",
            "--like",
            old := FROZEN_DIRECTORY / "format-1" / "ordinal.cork",
        )
        run("flash", old)
        assert "train it again to protect" in run("status").stdout

"""`cork` commands against a real `cork-rig` process."""

import importlib
import os
import sys
import zipfile
from pathlib import Path

import pytest

from cork_host.sync.discovery import connect_to_port, find_rig, run_simulated_rig
from cork_shared.core.errors import RigError
from cork_shared.core.model import load_model
from cork_shared.protocol.requests import REQUESTS, Flash, GetStatus, StartLot, Trigger
from tests.support.faulty_line import BOOT_NOISE, MODEM_MANAGER_PROBE
from tests.support.paths import PROJECT_ROOT
from tests.support.rigs import NullModemCable, run_cork_on_port

requires_pty = pytest.mark.skipif(os.name == "nt", reason="Windows has no pseudo-terminals")


def get_error_line(outcome, status):
    assert (outcome.exit_status, outcome.stdout, outcome.stderr.count("\n")) == (status, "", 1), (
        outcome
    )
    return outcome.stderr


@requires_pty
def test_trigger_output_equals_grade_output(state_directory, rig_inputs, photos, model_blobs):
    with NullModemCable() as cable:
        port = cable.laptop_end
        with run_simulated_rig(state_directory, photos, ["--port", cable.rig_end]) as rig:
            assert run_cork_on_port("status", "--json", port=port).records[0]["model_id"] is None
            assert "no model" in get_error_line(run_cork_on_port("trigger", port=port), 3)
            for name in "scaled", "neural":
                model = rig_inputs / f"{name}.cork"
                assert run_cork_on_port("flash", model, port=port).exit_status == 0
                on_rig = run_cork_on_port("trigger", "--count", 18, "--json", port=port)
                assert on_rig == run_cork_on_port("grade", model, photos, "--json", laptop=True)
                assert len(on_rig.records) == 18
            if sys.platform == "linux":
                loaded = Path(f"/proc/{rig.process.pid}/maps").read_text()
                assert not any(f"/{name}/" in loaded for name in ("scipy", "sklearn"))
            assert "already" in run_cork_on_port("flash", model, port=port).stdout
        with run_simulated_rig(state_directory, photos, ["--port", cable.rig_end]) as rig:
            for name, verb in ("neural", "status"), ("scaled", "rollback"):
                (record,) = run_cork_on_port(verb, "--json", port=port).records
                assert record["model_id"] == load_model(model_blobs[name]).model_id
    assert rig.process.returncode == 0


def test_teach_pull_train_flash_back_up_and_restore(state_directory, photos, tmp_path):
    pulled, model, backup = tmp_path / "pulled", tmp_path / "new.cork", tmp_path / "rig.zip"
    (settings := tmp_path / "rig.toml").write_text('[panel]\npin = "9182"\n[pins]\nlight = 9\n')
    with run_simulated_rig(
        state_directory, photos, ["--listen", "0", f"--settings={settings}"]
    ) as rig:

        def run_successfully(*arguments):
            outcome = run_cork_on_port(*arguments, port=rig.link)
            assert outcome.exit_status == 0, outcome
            return outcome

        run_successfully("product", "create", "Rolas 26", "--grades", "Ótima, 1ª/2ª, 3ª")
        run_successfully("product", "edit", "--name", "Rolhas 26", "--diameter", "26,5")
        assert "Cork" not in run_successfully("product", "remove", "cork").stdout
        for grade in "1ª/2ª", "ótima", "3ª":
            run_successfully("teach", grade)
            assert run_successfully("trigger", "--count", 6).stdout.count("taught as") == 6
        run_successfully("teach", "--stop")
        assert run_successfully("pull", pulled, "--json").records[0]["samples"] == 18
        fast_options = ("--features", "published", "--method", "scaled", "--no-report")
        assert (
            run_cork_on_port("train", pulled, "-o", model, *fast_options, laptop=True).exit_status
            == 0
        )
        run_successfully("flash", model)
        run_successfully("product", "bins", "3,1,1")
        run_successfully("lot", "start", "Fardo 7")
        assert run_successfully("trigger", "--json").records[0]["grade"] == "1ª/2ª"
        assert "Fardo 7 ended with 1 piece" in run_successfully("lot", "end").stdout
        assert "used before, for 1 piece" in run_successfully("lot", "start", "fardo  7").stderr
        assert "1 piece that only 'cork pull' saves" in run_successfully("backup", backup).stderr
        products = run_successfully("product", "list", "--json").records
    assert b"9182" not in zipfile.ZipFile(backup).read("settings.json")

    with run_simulated_rig(tmp_path / "new card", photos) as rig:
        assert "run 'cork restore'" in get_error_line(
            run_cork_on_port("backup", backup, port=rig.link), 2
        )
        assert "[pins] light = 9" in run_successfully("restore", backup).stdout
        assert run_successfully("product", "list", "--json").records == products
        assert "ready to grade" in run_successfully("status").stdout
        assert "(new.cork)" in run_successfully("status").stdout
        run_successfully("product", "create", "Other", "--like", model)
        assert "Other" in get_error_line(run_cork_on_port("restore", backup, port=rig.link), 3)
    backup.write_bytes(backup.read_bytes()[:-30])
    assert "damaged" in get_error_line(run_cork_on_port("restore", backup, port="/nowhere"), 2)


def test_flash_rejects_corrupt_model_before_opening_port(tmp_path, model_blobs):
    (damaged := tmp_path / "bad.cork").write_bytes(model_blobs["scaled"][:-9])
    assert "bad.cork" in get_error_line(run_cork_on_port("flash", damaged, port="/nowhere"), 2)


@requires_pty
def test_port_errors_name_their_fix(tmp_path, monkeypatch):
    import serial

    assert "plug the cable in" in get_error_line(
        run_cork_on_port("status", port=str(tmp_path / "ttyUSB9")), 3
    )
    (no_port := tmp_path / "file").touch()
    assert "not usable as a serial port" in get_error_line(
        run_cork_on_port("status", port=str(no_port)), 3
    )
    with NullModemCable() as cable:
        open_port = serial.Serial(cable.laptop_end, exclusive=True)
        with open_port, pytest.raises(RigError, match="busy; close"):
            connect_to_port(cable.laptop_end)

        # File modes do not restrict root, as which the tests may run.
        def raise_permission_error(*_):
            raise PermissionError(13, "Permission denied")

        with monkeypatch.context() as patched, pytest.raises(RigError, match="dialout"):
            patched.setattr(os, "open", raise_permission_error)
            connect_to_port(cable.laptop_end)


@requires_pty
def test_discovery_rejects_two_rigs_and_interrupted_flash_keeps_model(
    tmp_path, photos, model_blobs, monkeypatch
):
    def connect_with_timeout(port, baud, _):
        return connect_to_port(port, baud, 0.1 if port == no_rig.laptop_end else 60)

    monkeypatch.setattr("cork_host.sync.discovery.connect_to_port", connect_with_timeout)
    with (
        NullModemCable() as first_cable,
        NullModemCable() as second_cable,
        NullModemCable() as no_rig,
        run_simulated_rig(tmp_path / "1", photos, ["--port", first_cable.rig_end]),
        run_simulated_rig(
            tmp_path / "2", photos, ["--port", second_cable.rig_end, "--listen", "0"]
        ) as second,
    ):
        with pytest.raises(RigError, match=r"more than one rig.*--port"):
            find_rig([[first_cable.laptop_end], [second_cable.laptop_end]])
        with find_rig([[no_rig.laptop_end], [second_cable.laptop_end]]) as rig:
            old = rig.execute(Flash(model_blobs["scaled"])).model
            second_cable.unplug_after_bytes = second_cable.transferred_bytes + 10_000
            with pytest.raises(RigError, match="connection broke"):
                rig.execute(Flash(model_blobs["neural"] * 50))
        with connect_to_port(second.link) as rig:
            assert rig.execute(GetStatus()).product.model == old
            assert rig.execute(Trigger()).result["grade"]


def test_precompile_caches_kernels_in_subprocess(tmp_path, monkeypatch):
    from cork_shared.warm_up import precompile_in_subprocess

    (tmp_path / "fresh_kernel.py").write_text(
        "from cork_shared.vision.jit.compiler import jit_kernel\n"
        "@jit_kernel\ndef double(x): return 2 * x\n"
        "def exercise(number): assert double(int(number)) == 42\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    monkeypatch.setenv("CORK_CACHE", str(tmp_path / "cache"))
    fresh = importlib.import_module("fresh_kernel")
    precompile_in_subprocess(fresh.exercise, "21")
    assert sum(fresh.double.stats.cache_hits.values()) == 1


@requires_pty
def test_link_recovers_from_noise_and_reconnection(state_directory, photos, tmp_path):
    port = tmp_path / "ttyRIG"
    with NullModemCable() as first, NullModemCable() as second:
        port.symlink_to(first.rig_end)
        with run_simulated_rig(state_directory, photos, [f"--port={port}"]):
            for end in first.laptop_end, first.rig_end:
                descriptor = os.open(end, os.O_WRONLY | os.O_NOCTTY)
                os.write(descriptor, BOOT_NOISE + MODEM_MANAGER_PROBE)
                os.close(descriptor)
            with connect_to_port(first.laptop_end) as rig:
                rig.execute(StartLot("7"))
            port.unlink()
            port.symlink_to(second.rig_end)
            first.unplug_after_bytes = 0
            with connect_to_port(second.laptop_end) as rig:
                assert rig.execute(GetStatus()).lot.name == "7"


def test_documented_protocol_client_gets_status(state_directory, photos):
    page = (PROJECT_ROOT / "docs/reference/protocol.md").read_text(encoding="utf-8")
    client = {}
    exec(page.split("```python")[1].split("```")[0], client)
    with run_simulated_rig(state_directory, photos) as rig:
        assert client["status"](rig.link)["product"]["name"] == "Cork"
    requests = list(REQUESTS)
    assert [name for name in requests if f"| `{name}` |" not in page] == []

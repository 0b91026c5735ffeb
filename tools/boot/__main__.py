"""Upgrades a rig from the first release, then injects faults. Each step prints its result."""

import csv
import json
import shlex
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import version
from pathlib import Path

from cork_host.synthetic import write_dataset
from tools.boot.machine import Machine, wait_until

PROJECT = Path(__file__).parents[2]
IMAGES = PROJECT / ".cache/boot"
WORK_DIRECTORY = IMAGES / "run"
DISK, STICK = WORK_DIRECTORY / "disk.img", WORK_DIRECTORY / "stick.img"
CORK = (sys.executable, "-m", "cork_host")
RIG, KIOSK = "corkgrade.service", "corkgrade-kiosk.service"
# QEMU has no camera, so the unit is given photos to replay. All else in it stays as installed.
REPLAY_DROP_IN = (
    "[Service]",
    "Environment=NUMBA_CPU_NAME=generic",
    "ExecStart=",
    "ExecStart=/opt/corkgrade/current/bin/cork-rig run --state /var/lib/corkgrade "
    "--settings /etc/corkgrade/rig.toml --replay /srv/photos --panel-port 8080",
)
EXPORT_SCRIPT = (
    "import urllib.request as web; print(web.urlopen(web.Request("
    "'http://127.0.0.1:8080/api/export', b'{}', {'Content-Type': 'application/json'})).read())"
)
PANEL_PROBE_COMMAND = "(: >/dev/tcp/127.0.0.1/8080) 2>/dev/null"


def run_cork(*arguments, check=True):
    result = subprocess.run([*CORK, *map(str, arguments), "--json"], capture_output=True, text=True)
    assert not (check and result.returncode), result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def wait_until_ready(machine):
    def get_status():
        records = run_cork("status", "--port", machine.link, check=False)
        return records and records[0]["ready"] and records[0]

    return wait_until("the rig is ready", get_status)


def fill_stick():
    files = WORK_DIRECTORY / "stick"
    write_dataset(files / "photos", 2, seed=1, grades=3, size=(320, 240))
    zipfile.ZipFile(PROJECT / "tests/support/frozen/version-1.zip").extractall(files)
    bundle = ["bundle", "-o", files / "corkgrade-rig.tar", "--system=bookworm", "--machine=x86_64"]
    subprocess.run([*CORK, *bundle], check=True)
    subprocess.run(["mformat", "-C", "-F", "-T", "1000000", "-i", STICK], check=True)
    subprocess.run(["mcopy", "-s", "-i", STICK, *files.iterdir(), "::"], check=True)


def start_first_release(machine):
    machine.run(f"systemctl stop {RIG} {KIOSK}")
    wait_until("the stick is found", lambda: "photos" in machine.run("ls /media/corkgrade || true"))
    drop_in = f"/etc/systemd/system/{RIG}.d"
    for command in (
        "rm -r /var/lib/corkgrade && cp -r /media/corkgrade/state /var/lib/corkgrade",
        "cp -r /media/corkgrade/photos /srv && chown -R corkgrade: /var/lib/corkgrade /srv/photos",
        "sed -i s/ttyAMA0/ttyS1/ /etc/corkgrade/rig.toml",
        f"mkdir {drop_in}",
        f"printf '%s\\n' {shlex.join(REPLAY_DROP_IN)} >{drop_in}/replay.conf",
        f"systemctl daemon-reload && systemctl start {RIG}",
    ):
        machine.run(command)
    return wait_until_ready(machine)


def check_upgrade(machine):
    before = start_first_release(machine)
    machine.run("tar -xf /media/corkgrade/corkgrade-rig.tar -C /tmp")
    print(machine.run("NUMBA_CPU_NAME=generic bash /tmp/corkgrade-rig/tools/install-pi.sh"))
    after = wait_until_ready(machine)
    assert (before["version"], after["version"]) == ("0.1.0", version("corkgrade"))
    for key in "rig", "product", "model_id", "calibration_id", "lot", "samples":
        assert after[key] == before[key], key
    (pulled,) = run_cork("pull", WORK_DIRECTORY / "pulled", "--port", machine.link)
    assert (pulled["pieces"], pulled["samples"]) == (6, 2), pulled
    print("ok: the offline upgrade kept the first release's product, model, lot, log and samples")


def check_kiosk_restart(machine):
    """With no screen here, cage fails early, as it does when the screen is late."""
    wait_until(
        "the kiosk is restarted", lambda: int(machine.get_unit_property(KIOSK, "NRestarts")) >= 2
    )
    machine.run(f"systemctl disable --now {KIOSK}; sync")
    print("ok: a kiosk that fails is restarted")


def check_signal_recovery(machine, signal, fault):
    process = machine.get_unit_property(RIG, "MainPID")
    machine.run(f"kill -{signal} {process}")
    wait_until(
        "the rig is restarted",
        lambda: machine.get_unit_property(RIG, "MainPID") not in ("0", process),
    )
    wait_until_ready(machine)
    print(f"ok: the rig came back from {fault}")


def cut_power_during_lot(machine):
    run_cork("lot", "end", "--port", machine.link)
    run_cork("lot", "start", "Power cut", "--port", machine.link)
    command = [*CORK, "trigger", "--count=1000", "--json", "--port", machine.link]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as trigger_process:
        reported = [json.loads(trigger_process.stdout.readline()) for _ in range(15)]
        machine.cut_power()
        return reported + [json.loads(line) for line in trigger_process.stdout]


def check_usb_export(machine):
    wait_until(
        "the panel is served", lambda: machine.run(f"{PANEL_PROBE_COMMAND} && echo up || true")
    )
    machine.run(f'python3 -c "{EXPORT_SCRIPT}"')
    # The stick is pulled out without warning, as an operator would.
    machine.cut_power()
    (copied := WORK_DIRECTORY / "copied").mkdir()
    subprocess.run(["mcopy", "-i", STICK, "::*.corklog", copied], check=True)
    run_cork("pull", WORK_DIRECTORY / "pulled", "--from", copied)
    print("ok: the rig copied its log to a USB stick")


def main():
    shutil.rmtree(WORK_DIRECTORY, ignore_errors=True)
    WORK_DIRECTORY.mkdir()
    subprocess.run(["cp", "--sparse=always", IMAGES / "first-release.img", DISK], check=True)
    fill_stick()
    with Machine(IMAGES, DISK, STICK) as machine:
        check_upgrade(machine)
        check_kiosk_restart(machine)
        check_signal_recovery(machine, "KILL", "a kill")
        check_signal_recovery(machine, "STOP", "a hang")
        reported = cut_power_during_lot(machine)
    with Machine(IMAGES, DISK, STICK) as machine:
        assert wait_until_ready(machine)["lot"] == "Power cut"
        print("ok: the machine boots into grading, with its lot still open")
        check_usb_export(machine)
    sheet = WORK_DIRECTORY / "lot.csv"
    run_cork(
        "report",
        WORK_DIRECTORY / "pulled",
        "--lot=Power cut",
        "-o",
        WORK_DIRECTORY / "lot.html",
        "--csv",
        sheet,
    )
    stored_grades = [
        row["Grade"] for row in csv.DictReader(sheet.read_text("utf-8-sig").splitlines())
    ]
    assert stored_grades[: len(reported)] == [piece["grade"] for piece in reported], (
        stored_grades,
        reported,
    )
    print(f"ok: all {len(reported)} pieces that were reported before the power cut were kept")


if __name__ == "__main__":
    main()

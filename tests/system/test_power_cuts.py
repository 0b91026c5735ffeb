"""The power goes at every storage step, and again at every step of the start that follows."""

import functools
import itertools
import sys
from dataclasses import replace

import pytest

from cork_device.alerts import Alerts
from cork_device.storage import active_product, blob_store, product_rules, products
from cork_device.storage.products import ProductManager
from cork_shared.protocol.inventory import compute_file_key
from cork_shared.protocol.requests import EditProduct, Flash
from tests.support.simulated_disk import SimulatedDisk, write_disk_state

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the disk is modelled on Linux")


@pytest.fixture(autouse=True)
def remembered_models(monkeypatch):
    """Thousands of starts would verify the same three models."""
    monkeypatch.setattr(products, "verify_model", functools.cache(active_product.verify_model))


def start(folder):
    started = ProductManager(folder, Alerts(folder), is_in_use=lambda *_: False)
    started.recover()
    return started


def standing(started):
    """All that decides a grade, and whether each file that a later change may need is whole."""
    active = started.active
    assert active.fault is None
    assert (active.model and active.model.stored) == active.product.model
    assert (
        active.calibration and compute_file_key(active.calibration)
    ) == active.product.calibration
    assert all(started.store.get(key) for key in active.inventory.list_file_keys())
    return active.inventory.products, active.inventory.current


def restarts(states, scratch, cuts=1):
    """The folder and products after a start from each state, itself cut short `cuts` times."""
    numbers, seen = itertools.count(), set()
    for _ in range(cuts + 1):
        further = []
        for state in states:
            # Starts ignore drafts, whose random names would make equal states look different.
            key = frozenset(item for item in state.items() if item[0].suffix != ".part")
            if key not in seen:
                seen.add(key)
                folder = write_disk_state(state, scratch / str(next(numbers)))
                with SimulatedDisk(folder) as disk:
                    started = start(folder)
                yield folder, started
                further += disk.states.values()
        states = further


def restore(rig, blobs):
    product = replace(rig.get_product(), name="Restored", previous_model=None)
    product = replace(product, calibration=rig.store.put(b"from the backup"))
    rig.restore(replace(rig.inventory, products=(product,), current="Restored"))


CHANGES = {
    "flash": lambda rig, blobs: rig.flash(Flash(blobs["neural"])),
    "flash with other grades": lambda rig, blobs: rig.flash(Flash(blobs["letters"])),
    "rollback": lambda rig, blobs: rig.rollback(rig.get_product()),
    "calibrate": lambda rig, blobs: rig.calibrate(b"a new calibration"),
    "create": lambda rig, blobs: rig.create(product_rules.create_product("Disks", "AB", 30_000)),
    "edit": lambda rig, blobs: rig.edit(
        rig.get_product(), EditProduct(rig.get_product().redefine("Renamed"), "key")
    ),
    "restore": restore,
}


@pytest.fixture
def used(state_directory, model_blobs):
    state_directory.mkdir()
    rig = start(state_directory)
    rig.flash(Flash(model_blobs["simple"]))
    rig.flash(Flash(model_blobs["scaled"]))
    rig.calibrate(b"the old calibration")
    return rig


def outcomes_of(change, rig, state, scratch):
    old = standing(rig)
    with SimulatedDisk(state) as disk:
        change()
    new = standing(rig)
    assert new != old
    found = set()
    for folder, started in restarts(disk.states.values(), scratch / "cut"):
        assert not Alerts(folder).messages
        found.add(standing(started))
    assert found == {old, new}
    after_success = restarts(disk.final_states, scratch / "done")
    assert {standing(started) for _, started in after_success} == {new}
    return disk.step_count, len(disk.states)


@pytest.mark.parametrize("change", CHANGES)
def test_a_cut_leaves_all_old_or_all_new(
    change, used, state_directory, model_blobs, tmp_path, record_property
):
    counts = outcomes_of(
        lambda: CHANGES[change](used, model_blobs), used, state_directory, tmp_path
    )
    record_property("steps and states", counts)


def test_a_cut_in_the_very_first_flash(state_directory, model_blobs, tmp_path):
    state_directory.mkdir()
    rig = start(state_directory)
    outcomes_of(lambda: rig.flash(Flash(model_blobs["scaled"])), rig, state_directory, tmp_path)


@pytest.mark.parametrize("victim", ["model", "calibration", "inventory", "both inventories"])
def test_cuts_during_recovery_neither_hide_nor_delete_the_damage(
    victim, used, state_directory, tmp_path, monkeypatch
):
    monkeypatch.setattr(product_rules, "create_product_id", lambda: "0" * 12)
    product = used.get_product()
    paths = {
        "model": [state_directory / "files" / product.model.file],
        "calibration": [state_directory / "files" / product.calibration],
        "inventory": [state_directory / "inventory.json"],
        "both inventories": [
            state_directory / "inventory.json",
            state_directory / "inventory.copy.json",
        ],
    }[victim]
    wreck = paths[0].read_bytes()[:-7] + b"damaged"
    for path in paths:
        path.write_bytes(wreck)
    with SimulatedDisk(state_directory) as disk:
        recovered = standing(start(state_directory))
    assert recovered[0] == (
        {
            "model": replace(product, model=None),
            "calibration": replace(product, calibration=None),
            "inventory": product,
            "both inventories": product_rules.create_default_product(),
        }[victim],
    )
    for folder, started in restarts(disk.states.values(), tmp_path / "cut"):
        assert standing(started) == recovered
        assert any("damaged and set aside" in str(each) for each in Alerts(folder).messages)
        assert wreck in [path.read_bytes() for path in (folder / "set-aside").iterdir()]


def test_the_simulated_disk_catches_a_missing_sync(
    used, state_directory, model_blobs, tmp_path, monkeypatch
):
    def careless(path, data):
        path.with_suffix(".part").write_bytes(data)
        path.with_suffix(".part").replace(path)

    monkeypatch.setattr(blob_store, "write_atomically", careless)
    with pytest.raises(AssertionError):
        outcomes_of(lambda: used.rollback(used.get_product()), used, state_directory, tmp_path)

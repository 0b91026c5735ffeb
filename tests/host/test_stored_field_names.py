"""The stored names of fields, tags and enumerated values are those of release bb6fa0f.

Decoders ignore unknown fields and fill in defaults, so a renamed attribute would silently lose its
stored value. To rename one, pin its stored name with `msgspec.field(name=...)`. Names may be added.
"""

import msgspec
import pytest
from msgspec import inspect

from cork_device.calibration.file_format import Calibration
from cork_device.storage.active_product import StoredCheck
from cork_host.dataset.product_file import FormerNames
from cork_host.journal import _History
from cork_host.journal_steps import Step
from cork_host.product.rater_agreement import SorterTest
from cork_host.product.saved_model import TrainingSummary
from cork_host.workspace.migrations import LegacyNotes
from cork_shared.events.rig_log import Receipt
from cork_shared.protocol.inventory import Inventory
from cork_shared.types import ImageQuality
from tests.support.golden import load_json
from tests.support.paths import FROZEN_DIRECTORY

STORED_TYPES = {
    "calibration": Calibration,
    "inventory.json": Inventory,
    "camera match": StoredCheck,
    ".receipt": Receipt,
    "lots.json": LegacyNotes,
    ".former-names.json": FormerNames,
    ".training-summary.json": TrainingSummary,
    "sorter-test.json": SorterTest,
    "history.json": _History,
    "steps.json": Step,
    ".cork conditions": ImageQuality,
}


def list_stored_names(info, prefix=""):
    """Yield the path of every field and literal below the `msgspec.inspect` type `info`."""
    if tag := getattr(info, "tag", None):
        prefix += f"<{info.tag_field}={tag}>"
    for index, field in enumerate(getattr(info, "fields", ())):
        # An array-like struct stores a field's index, and not its name.
        key = index if getattr(info, "array_like", False) else field.encode_name
        yield f"{prefix}.{key}"
        yield from list_stored_names(field.type, f"{prefix}.{key}")
    if isinstance(info, inspect.LiteralType):
        yield from (f"{prefix}={value}" for value in info.values)
    children = [getattr(info, name, None) for name in ("type", "item_type", "value_type")]
    for child in (*children, *getattr(info, "types", ()), *getattr(info, "item_types", ())):
        if child is not None:
            yield from list_stored_names(child, prefix)


def get_stored_names(stored_type):
    return set(list_stored_names(inspect.type_info(stored_type)))


@pytest.mark.parametrize("name", STORED_TYPES)
def test_stored_type_keeps_released_names(name):
    released_names = set(load_json(FROZEN_DIRECTORY / "field-names.json")[name])
    # The inventory's migration to format 3 reads this one from the raw JSON.
    released_names = {path for path in released_names if not path.endswith(".stands_for")}
    assert released_names - get_stored_names(STORED_TYPES[name]) == set()


def test_get_stored_names_follows_nesting_and_pinned_names():
    class Inner(msgspec.Struct, tag="inner"):
        fraction: float = msgspec.field(name="share")

    class Outer(msgspec.Struct):
        items: dict[str, tuple[Inner, ...]] | None

    assert get_stored_names(Outer) == {".items", ".items<type=inner>.share"}

"""A backup: a ZIP file of the rig's products, models, calibrations and settings.

A backup has the format of the inventory in it, whose upgrade steps run when it is read.
"""

import io
import json
import zipfile
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cork_host.sync.client import RigClient
from cork_shared.core.errors import CorkError
from cork_shared.core.framing import MAX_JSON_BYTES, decode_json_object
from cork_shared.protocol.inventory import (
    Inventory,
    LaterInventoryError,
    compute_file_key,
    decode_inventory,
    encode_inventory,
)
from cork_shared.protocol.requests import GetSettings, PutFile, Restore
from cork_shared.protocol.status import Snapshot
from cork_shared.util.files import write_atomically
from cork_shared.util.typed_json import ValidationError

_INVENTORY_FILE = "inventory.json"
_SETTINGS_FILE = "settings.json"
_READ_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, ValueError)


@dataclass(frozen=True)
class Backup:
    inventory: Inventory
    files: dict[str, bytes]
    # The values of rig.toml by "section.key". The rig cannot rewrite that file itself.
    settings: dict[str, Any]

    def for_another_rig(self, name: str) -> "Backup":
        """Return this backup for rig `name`, without the camera's calibrations and checks."""
        products = tuple(
            replace(product, calibration=None, check=None) for product in self.inventory.products
        )
        return replace(self, inventory=replace(self.inventory, rig=name, products=products))


def create_backup(rig: RigClient, status: Snapshot) -> Backup:
    inventory = Inventory(status.rig, status.products, status.product.name)
    return Backup(
        inventory,
        {key: rig.get_file(key) for key in inventory.list_file_keys()},
        rig.execute(GetSettings()),
    )


def restore_backup(rig: RigClient, backup: Backup) -> None:
    """Upload the files of `backup`, then replace the rig's inventory in one atomic request."""
    for key in backup.inventory.list_file_keys():
        rig.execute(PutFile(backup.files[key]))
    rig.execute(Restore(backup.inventory))


def write_backup(path: Path, backup: Backup) -> None:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(_INVENTORY_FILE, encode_inventory(backup.inventory))
        archive.writestr(_SETTINGS_FILE, json.dumps(backup.settings, indent=1))
        for key, content in backup.files.items():
            archive.writestr(f"files/{key}", content)
    write_atomically(path, buffer.getvalue())


def read_backup(path: Path) -> Backup:
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                inventory = decode_inventory(archive.open(_INVENTORY_FILE).read(MAX_JSON_BYTES))
                settings = decode_json_object(archive.open(_SETTINGS_FILE).read(MAX_JSON_BYTES))
                files = {
                    key: archive.open(f"files/{key}").read(MAX_JSON_BYTES)
                    for key in inventory.list_file_keys()
                }
            if any(compute_file_key(content) != key for key, content in files.items()):
                raise ValidationError("a file fails its checksum")
        except LaterInventoryError:
            raise CorkError(
                f"{path}: a later Corkgrade wrote this; upgrade Corkgrade here"
            ) from None
        except (*_READ_ERRORS, OSError, CorkError):
            raise CorkError(
                f"{path}: this is damaged, or no backup; give a file that 'cork backup' wrote"
            ) from None
    return Backup(inventory, files, settings)

"""The inventory, which has a second copy and commits every change atomically, and the immutable
content-addressed files that it names.
"""

import errno
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cork_device.alerts import QUARANTINE_DIRECTORY, Alerts
from cork_shared.core.errors import CorkError
from cork_shared.core.message import Message
from cork_shared.protocol.inventory import (
    Inventory,
    LaterInventoryError,
    Product,
    StoredModel,
    compute_file_key,
    decode_inventory,
    encode_inventory,
)
from cork_shared.util.files import create_directory, write_atomically


class BlobStore:
    def __init__(self, directory: Path, alerts: Alerts) -> None:
        self._directory = directory
        self._alerts = alerts
        self._copies = (directory / "inventory.json", directory / "inventory.copy.json")

    def load(self) -> Inventory | None:
        """None on a new rig, or with both copies damaged. `save` then mends what is amiss."""
        sound, damaged, later = [], [], False
        for path in self._copies:
            if (content := _read_file(path)) is not None:
                try:
                    sound.append(decode_inventory(content))
                except CorkError as error:
                    damaged.append(path)
                    later |= isinstance(error, LaterInventoryError)
        if later and not sound:
            raise CorkError(
                f"{self._directory}: a later version of Corkgrade has run on this folder, "
                "so it is left as it is; install that version again"
            )
        if damaged:
            self._alerts.add(
                Message(
                    "a copy of the list of products was damaged and set aside; nothing is lost",
                    id="inventory.copy_damaged",
                )
                if sound
                else Message(
                    "the list of products was damaged and set aside; "
                    "run 'cork restore', or flash and calibrate again",
                    id="inventory.damaged",
                )
            )
        for path in damaged:
            self._quarantine(path)
        return sound[0] if sound else None

    def delete_temp_files(self) -> None:
        """What `write_atomically` was writing when the power went."""
        for draft in self._directory.rglob(".*.part"):
            with suppress(OSError):
                draft.unlink()

    def is_saved(self, inventory: Inventory) -> bool:
        return all(_read_file(path) == encode_inventory(inventory) for path in self._copies)

    def save(self, inventory: Inventory) -> None:
        first, second = self._copies
        content = encode_inventory(inventory)
        write_atomically(first, content)
        # The change stands by now, and the next start mends a copy that lags.
        with suppress(OSError):
            write_atomically(second, content)

    def put(self, content: bytes) -> str:
        key = compute_file_key(content)
        create_directory(self._get_path(key).parent)
        write_atomically(self._get_path(key), content)
        return key

    def get(self, key: str) -> bytes | None:
        """None for a file that is missing, or damaged and now set aside."""
        content = _read_file(self._get_path(key))
        if content is not None and compute_file_key(content) != key:
            self._quarantine(self._get_path(key))
            return None
        return content

    def _get_path(self, key: str) -> Path:
        return self._directory / "files" / key

    def _quarantine(self, path: Path) -> None:
        """By copying, so that a start that is cut short finds the same damage again."""
        content = _read_file(path) or b""
        # With no room for the copy, the rig must still start.
        with suppress(OSError):
            create_directory(self._directory / QUARANTINE_DIRECTORY)
            write_atomically(
                self._directory
                / QUARANTINE_DIRECTORY
                / f"{path.name}.{compute_file_key(content)[:8]}",
                content,
            )


def _read_file(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        if error.errno == errno.EIO:
            return b""  # A bad sector is damage like any other.
        raise


def remove_damaged_files(product: Product, store: BlobStore, alerts: Alerts) -> Product:
    def kept_file(key: str | None, alert: Message) -> str | None:
        if key is None or store.get(key) is not None:
            return key
        alerts.add(alert)
        return None

    def kept_model(model: StoredModel | None) -> StoredModel | None:
        return (
            model
            if model and kept_file(model.file, _describe_damaged_model(model, product))
            else None
        )

    lost_calibration = Message(
        "the calibration of product {product} was damaged and set aside; calibrate again",
        id="calibration.damaged",
        product=product.name,
    )
    lost_check = Message(
        "the camera match of product {product} was damaged and set aside; "
        "check with the reference corks again",
        id="camera.match_damaged",
        product=product.name,
    )
    return replace(
        product,
        calibration=kept_file(product.calibration, lost_calibration),
        check=kept_file(product.check, lost_check),
        # The earlier model was replaced for a reason, so only a person brings it back.
        model=kept_model(product.model),
        previous_model=kept_model(product.previous_model),
    )


def _describe_damaged_model(model: StoredModel, product: Product) -> Message:
    return Message(
        "model {model} of product {product} was damaged and set aside; "
        "flash it again, or run 'cork rollback'",
        id="model.damaged",
        model=model.model_id,
        product=product.name,
    )

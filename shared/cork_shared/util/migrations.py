"""The one migration runner, for SQLite databases and for any other versioned data."""

import sqlite3
from collections.abc import Callable, Sequence
from typing import TypeVar

from cork_shared.core.errors import CorkError

Data = TypeVar("Data")
# An SQL script, or a function that is called inside the migration's transaction.
DatabaseStep = str | Callable[[sqlite3.Connection], None]


class UnsupportedVersionError(CorkError):
    """The data has a version that a later release wrote, or none that ever existed."""

    def __init__(self, version: int, latest_version: int) -> None:
        super().__init__(
            f"format version {version} is not supported, only up to {latest_version}; "
            "upgrade Corkgrade here"
        )
        self.is_later = version > latest_version


def select_steps(steps: Sequence[Data], version: int, first_version: int = 0) -> Sequence[Data]:
    """Return the `steps` that data of `version` needs. `steps[0]` migrates `first_version`."""
    if not first_version <= version <= first_version + len(steps):
        raise UnsupportedVersionError(version, first_version + len(steps))
    return steps[version - first_version :]


def migrate_data(data: Data, version: int, steps: Sequence[Callable[[Data], Data]]) -> Data:
    """Return `data` of `version` at the latest version. `steps[0]` migrates version 1."""
    for step in select_steps(steps, version, first_version=1):
        data = step(data)
    return data


def get_database_version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def migrate_database(database: sqlite3.Connection, steps: Sequence[DatabaseStep]) -> None:
    """Bring `database` to version `len(steps)` in one transaction. An empty one has version 0.

    A database that is current, or that raises `UnsupportedVersionError`, is not written to.
    """
    if not select_steps(steps, get_database_version(database)):
        return
    with database:
        database.execute("BEGIN IMMEDIATE")
        # Another process may have migrated it while this one waited for the lock.
        for step in select_steps(steps, get_database_version(database)):
            if isinstance(step, str):
                execute_script(database, step)
            else:
                step(database)
        database.execute(f"PRAGMA user_version = {len(steps)}")


def execute_script(database: sqlite3.Connection, script: str) -> None:
    """Run `script` inside the open transaction, which `executescript` would commit first."""
    statement = ""
    for fragment in script.split(";"):
        statement += f"{fragment};"
        if sqlite3.complete_statement(statement):
            database.execute(statement)
            statement = ""

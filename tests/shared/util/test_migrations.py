import sqlite3
from contextlib import closing

import pytest

from cork_shared.util.migrations import (
    UnsupportedVersionError,
    get_database_version,
    migrate_data,
    migrate_database,
)

CREATE = "CREATE TABLE notes (text); -- One; and another\nINSERT INTO notes VALUES ('a;b')"


@pytest.fixture
def database():
    with closing(sqlite3.connect(":memory:")) as database:
        migrate_database(database, [CREATE])
        yield database


def test_migrate_database_rolls_back_all_steps_on_failure(database):
    with pytest.raises(sqlite3.OperationalError):
        migrate_database(database, [CREATE, "DELETE FROM notes", "DROP TABLE missing"])
    assert get_database_version(database) == 1
    assert database.execute("SELECT * FROM notes").fetchall() == [("a;b",)]


def test_migrate_database_refuses_later_version(database):
    with pytest.raises(UnsupportedVersionError, match="version 1"):
        migrate_database(database, [])


@pytest.mark.parametrize(("version", "expected"), [(1, "xab"), (2, "xb"), (3, "x")])
def test_migrate_data_runs_only_missing_steps(version, expected):
    assert migrate_data("x", version, [lambda x: x + "a", lambda x: x + "b"]) == expected

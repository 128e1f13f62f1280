import contextlib
import sqlite3

import anyio
import pytest

from ctgapi.errors import STORAGE, CtgError
from ctgd.store.schema import MIGRATIONS, open_database
from ctgd.store.store import Change, Store


def version(path):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        return connection.execute("PRAGMA user_version").fetchone()[0]


@pytest.fixture
def path(tmp_path):
    with contextlib.closing(open_database(str(tmp_path / "db"))) as connection:
        connection.execute("INSERT INTO counters VALUES ('kept', 7)")
    return tmp_path / "db"


def test_a_migration_runs_after_a_backup_and_keeps_the_data(path):
    with contextlib.closing(open_database(str(path), [*MIGRATIONS, "CREATE TABLE later (x)"])) as connection:
        assert connection.execute("SELECT * FROM counters").fetchall() == [("kept", 7)]
        assert connection.execute("PRAGMA synchronous").fetchone() == (2,)
    assert (version(path), version(f"{path}.v{len(MIGRATIONS)}.backup")) == (len(MIGRATIONS) + 1, len(MIGRATIONS))


def test_a_failed_migration_leaves_the_old_version(path):
    with pytest.raises(CtgError, match="syntax error"):
        open_database(str(path), [*MIGRATIONS, "DROP TABLE counters; nonsense"])
    with contextlib.closing(open_database(str(path))) as connection:
        assert connection.execute("SELECT * FROM counters").fetchall() == [("kept", 7)]


def test_a_newer_store_is_refused_untouched(path):
    before = path.read_bytes()
    with pytest.raises(CtgError, match="this ctgd is too old"):
        open_database(str(path), MIGRATIONS[:-1])
    assert path.read_bytes() == before


def test_a_change_is_all_or_nothing_and_spares_its_neighbours(path):
    async def main():
        store, applied, failures = Store(str(path)), [], []

        async def commit(name):
            change = Change()
            change.event(1, name, "")
            change.execute("INSERT INTO counters VALUES (?, 1)", name)
            change.then(lambda: applied.append(name))
            try:
                await store.commit(change)
            except CtgError as error:
                failures.append((name, error.kind))

        async with anyio.create_task_group() as writer:
            async with anyio.create_task_group() as group:
                for name in ("first", "kept", "last"):
                    group.start_soon(commit, name)
                writer.start_soon(store.run)
            writer.cancel_scope.cancel()
        return applied, failures, [event.subject_id for event in await store.events(0, 10)]

    assert anyio.run(main) == (["first", "last"], [("kept", STORAGE)], ["first", "last"])

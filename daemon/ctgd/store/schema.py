"""Opening the database, and bringing an older one up to date."""

import contextlib
import sqlite3
from collections.abc import Sequence

from ctgapi.errors import STORAGE, VERSION, CtgError

# `user_version` counts the migrations applied. Add to the end; never edit one that has been released.
MIGRATIONS = (
    """
    CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL);
    CREATE TABLE events (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        unix_seconds REAL NOT NULL,
        kind INTEGER NOT NULL,
        subject_id TEXT NOT NULL,
        summary TEXT NOT NULL
    );
    CREATE INDEX events_by_subject ON events (subject_id);
    CREATE TABLE replies (request_key TEXT PRIMARY KEY, unix_seconds REAL NOT NULL, subject_ids TEXT NOT NULL);
    CREATE TABLE claims (position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, claim TEXT NOT NULL);
    CREATE TABLE panes (
        number INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        name TEXT NOT NULL,
        checkout BLOB NOT NULL,
        token TEXT NOT NULL,
        -- For a step of a request: that request's key, and the step's name within it.
        owner TEXT,
        step TEXT,
        ended_unix_seconds REAL,
        stored_bytes INTEGER NOT NULL DEFAULT 0,
        pane BLOB NOT NULL
    );
    CREATE UNIQUE INDEX panes_by_step ON panes (owner, step);
    CREATE INDEX panes_by_name ON panes (name);
    CREATE INDEX panes_by_end ON panes (ended_unix_seconds, stored_bytes);
    CREATE TABLE checks (
        id TEXT PRIMARY KEY REFERENCES panes (id) ON DELETE CASCADE,
        checkout BLOB NOT NULL,
        name TEXT NOT NULL,
        ad_hoc INTEGER NOT NULL,
        definition_digest TEXT NOT NULL,
        fingerprint TEXT NOT NULL,
        -- Rises with each verdict. NULL for a run that is unfinished or was abandoned.
        verdict_order INTEGER UNIQUE,
        terms TEXT NOT NULL,
        result BLOB NOT NULL
    );
    CREATE INDEX checks_by_name ON checks (checkout, name, verdict_order);
    CREATE TABLE workers (
        id TEXT PRIMARY KEY REFERENCES panes (id) ON DELETE CASCADE,
        terms TEXT NOT NULL,
        result BLOB
    );
    CREATE TABLE requests (
        number INTEGER PRIMARY KEY,
        key TEXT NOT NULL UNIQUE,
        id TEXT NOT NULL,
        -- Where `id` is unique. Empty for an id that is unique everywhere.
        repository BLOB NOT NULL,
        finished_unix_seconds REAL,
        plan TEXT NOT NULL,
        request BLOB NOT NULL,
        UNIQUE (id, repository)
    );
    CREATE TABLE worktrees (
        path BLOB PRIMARY KEY,
        repository BLOB NOT NULL,
        main BLOB NOT NULL,
        branch BLOB NOT NULL,
        owner TEXT NOT NULL,
        name TEXT NOT NULL,
        port INTEGER NOT NULL UNIQUE
    );
    CREATE TABLE continuations (
        reference TEXT PRIMARY KEY,
        successor TEXT NOT NULL,
        key TEXT NOT NULL REFERENCES requests (key) ON DELETE CASCADE
    );
    CREATE TABLE reviews (
        key TEXT PRIMARY KEY REFERENCES requests (key) ON DELETE CASCADE,
        checkout BLOB NOT NULL,
        target TEXT NOT NULL,
        snapshot TEXT NOT NULL,
        by_agent INTEGER NOT NULL,
        approved INTEGER NOT NULL DEFAULT 0
    );
    CREATE TABLE deliveries (
        number INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        checkout BLOB NOT NULL,
        ended INTEGER NOT NULL,
        awaits_review INTEGER NOT NULL,
        record TEXT NOT NULL
    );
    CREATE INDEX deliveries_by_checkout ON deliveries (checkout);
    CREATE TABLE delivery_history (delivery TEXT NOT NULL REFERENCES deliveries (id), entry TEXT NOT NULL);
    CREATE INDEX history_by_delivery ON delivery_history (delivery);
    -- The evidence outlives the pane.
    CREATE TABLE delivery_runs (
        delivery TEXT NOT NULL REFERENCES deliveries (id),
        pane_id TEXT NOT NULL UNIQUE,
        run TEXT NOT NULL
    );
    CREATE INDEX runs_by_delivery ON delivery_runs (delivery);
    CREATE TABLE sessions (
        id TEXT PRIMARY KEY,
        agent TEXT NOT NULL,
        conversation TEXT NOT NULL,
        pane_id TEXT NOT NULL,
        ended INTEGER NOT NULL,
        heard_unix_seconds REAL NOT NULL,
        session BLOB NOT NULL,
        UNIQUE (agent, conversation)
    );
    CREATE TABLE policies (checkout BLOB PRIMARY KEY, policy TEXT NOT NULL);
    """,
)


def open_database(path: str, migrations: Sequence[str] = MIGRATIONS) -> sqlite3.Connection:
    try:
        connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > len(migrations):
            connection.close()
            raise CtgError(
                VERSION,
                f"{path} has format {version}, and this ctgd is too old for it (it knows up to {len(migrations)})",
                "upgrade ctgd; the store was not changed",
            )
        if 0 < version < len(migrations):
            with contextlib.closing(sqlite3.connect(f"{path}.v{version}.backup")) as backup:
                connection.backup(backup)
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")
        for number, script in enumerate(migrations[version:], version + 1):
            connection.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT")
    except sqlite3.Error as error:
        hint = "make room and check the file's permissions; if it is damaged, move it aside"
        raise CtgError(STORAGE, f"cannot open {path}: {error}", hint) from None
    return connection

"""SQLite and the event log."""

"""Checks: runs whose result is bound to the exact source."""

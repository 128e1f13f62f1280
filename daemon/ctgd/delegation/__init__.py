"""Requests: work handed to workers, and what becomes of it."""

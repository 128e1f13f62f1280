"""Checkouts: their identity, who may write to them, and what source they hold."""

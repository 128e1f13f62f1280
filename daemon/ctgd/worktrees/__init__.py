"""Worktrees that ctgd makes: making them, preparing them, and removing them without losing anything."""

"""Isolated requests: candidates made in worktrees, combined off to the side, and promoted only when validated."""

"""Panes: the lifecycle of process trees, the proof of their end, their output and their screens."""

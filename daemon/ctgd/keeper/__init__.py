"""The processes that outlive the daemon: one launcher, and one keeper for each pane.

They use only the standard library, and import all of it at the start, so an upgrade under them changes nothing.
"""

"""The `ctg` command line."""

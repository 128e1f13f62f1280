"""Clients of ctgd. `ctg.client.Client` is the Python API, and `ctg.cli` the command line."""

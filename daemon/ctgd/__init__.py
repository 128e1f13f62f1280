"""The daemon. Keepers import this package too, so it must import nothing."""

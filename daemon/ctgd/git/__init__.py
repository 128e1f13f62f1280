"""Reading git, and building its command lines."""

"""`ctg hook`: one event of a connected agent, from stdin to an answer on stdout."""

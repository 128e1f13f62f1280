"""`ctg mcp`: the daemon's tools for an agent, over stdio."""

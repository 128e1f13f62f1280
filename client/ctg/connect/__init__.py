"""`ctg connect`: registering the MCP server, the hook and the skill with an agent."""

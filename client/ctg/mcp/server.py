"""The MCP server. The daemon decides which tools a caller has, and runs them."""

import json
from typing import Any

import anyio
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from ctg.client import Client
from ctgapi import __version__
from ctgapi.errors import CtgError


async def serve(client: Client) -> None:
    async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(
                    name=tool.name,
                    description=tool.description,
                    input_schema=json.loads(tool.input_json_schema),
                    annotations=types.ToolAnnotations(read_only_hint=tool.read_only),
                )
                for tool in await anyio.to_thread.run_sync(client.tools)
            ]
        )

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            text = await anyio.to_thread.run_sync(client.call_tool, params.name, params.arguments or {})
        except CtgError as error:
            text = "\n".join([f"error: {error.message}", *error.details, f"hint: {error.hint}"])
            return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=True)
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)])

    server: Server[Any] = Server("ctg", version=__version__, on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())

"""The MCP server. A worker gets the tools that the daemon serves to its role; any other agent gets the user's."""

import json
from typing import Any

import anyio
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from ctg.client import Client
from ctg.mcp import delivery, panes, requests
from ctg.mcp.toolbox import compact
from ctgapi import __version__
from ctgapi.errors import NOT_FOUND, CtgError, wire_text

_USERS_TOOLS = {tool.name: tool for module in (requests, delivery, panes) for tool in module.TOOLS}


def _list(client: Client) -> list[types.Tool]:
    served = client.tools()
    tools = [(tool.name, tool.description, json.loads(tool.input_json_schema), tool.read_only) for tool in served.tools]
    if not served.is_worker:
        tools += [(tool.name, tool.description, tool.schema(client), tool.read_only) for tool in _USERS_TOOLS.values()]
    return [
        types.Tool(
            name=name, description=text, input_schema=schema, annotations=types.ToolAnnotations(read_only_hint=reads)
        )
        for name, text, schema, reads in tools
    ]


def _call(client: Client, name: str, arguments: dict[str, Any]) -> str:
    if client.tools().is_worker:
        return client.call_tool(name, arguments)
    if name not in _USERS_TOOLS:
        raise CtgError(NOT_FOUND, f"there is no tool `{name[:60]}`", f"use one of: {', '.join(_USERS_TOOLS)}")
    reply = _USERS_TOOLS[name].call(client, arguments)
    return reply if isinstance(reply, str) else wire_text(json.dumps(compact(reply), ensure_ascii=False))


async def serve(client: Client) -> None:
    async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=await anyio.to_thread.run_sync(_list, client))

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            # An agent that leaves or gives up must not be kept by a wait.
            text = await anyio.to_thread.run_sync(
                _call, client, params.name, params.arguments or {}, abandon_on_cancel=True
            )
        except CtgError as error:
            text = "\n".join([f"error: {error.message}", *error.details, f"hint: {error.hint}"])
            return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=True)
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)])

    server: Server[Any] = Server("ctg", version=__version__, on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())

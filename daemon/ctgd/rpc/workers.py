from dataclasses import dataclass

import anyio

from ctgapi.v1 import workers_pb2 as api
from ctgd.agents import desk
from ctgd.config import ConfigFile
from ctgd.panes.registry import Panes
from ctgd.rpc.boundary import Context, rpc


@dataclass(eq=False)
class WorkerService:
    panes: Panes
    config: ConfigFile

    @rpc
    async def ListRoles(self, request: api.ListRolesRequest, context: Context) -> api.ListRolesResponse:
        return await anyio.to_thread.run_sync(desk.list_roles, self.config, self.panes.identify(request.caller))

    @rpc
    async def ListTools(self, request: api.ListToolsRequest, context: Context) -> api.ListToolsResponse:
        caller = self.panes.identify(request.caller)
        return api.ListToolsResponse(
            tools=desk.list_tools(caller), is_worker=bool(caller.pane and caller.pane.worker_id)
        )

    @rpc
    async def CallTool(self, request: api.CallToolRequest, context: Context) -> api.CallToolResponse:
        caller = self.panes.identify(request.caller)
        return api.CallToolResponse(text=await desk.call_tool(caller, request.name, request.arguments_json))

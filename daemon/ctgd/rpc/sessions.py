from dataclasses import dataclass

from ctgapi.v1 import sessions_pb2 as api
from ctgd.rpc.boundary import Context, rpc
from ctgd.sessions.hooks import Hooks
from ctgd.sessions.registry import Sessions
from ctgd.tasks import Tasks


@dataclass(eq=False)
class SessionService:
    sessions: Sessions
    hooks: Hooks
    tasks: Tasks

    @rpc
    async def ReportHook(self, request: api.ReportHookRequest, context: Context) -> api.ReportHookResponse:
        return await self.tasks.complete(lambda: self.hooks.report(request))

    @rpc
    async def ListSessions(self, request: api.ListSessionsRequest, context: Context) -> api.ListSessionsResponse:
        sessions = self.sessions
        found = await sessions.of_pane(request.pane_id) if request.pane_id else list(sessions.live.values())
        return api.ListSessionsResponse(sessions=found, last_heard=await sessions.last_heard())

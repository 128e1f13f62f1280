from dataclasses import dataclass

from ctgapi.v1 import worktrees_pb2 as api
from ctgd.panes.registry import Panes
from ctgd.rpc.boundary import Context, rpc
from ctgd.tasks import Tasks
from ctgd.worktrees.everyday import Everyday, brief


@dataclass(eq=False)
class WorktreeService:
    panes: Panes
    everyday: Everyday
    tasks: Tasks

    @rpc
    async def CreateWorktree(self, request: api.CreateWorktreeRequest, context: Context) -> api.CreateWorktreeResponse:
        made = await self.tasks.complete(lambda: self.everyday.create(request), request.request_key)
        return api.CreateWorktreeResponse(worktree=brief(made))

    @rpc
    async def ListWorktrees(self, request: api.ListWorktreesRequest, context: Context) -> api.ListWorktreesResponse:
        return api.ListWorktreesResponse(worktrees=await self.everyday.listing(self.panes.identify(request.caller)))

    @rpc
    async def GetWorktree(self, request: api.GetWorktreeRequest, context: Context) -> api.GetWorktreeResponse:
        return api.GetWorktreeResponse(
            worktree=brief(self.everyday.find(self.panes.identify(request.caller), request.name))
        )

    @rpc
    async def RemoveWorktree(self, request: api.RemoveWorktreeRequest, context: Context) -> api.RemoveWorktreeResponse:
        await self.tasks.complete(lambda: self.everyday.remove(request))
        return api.RemoveWorktreeResponse()

from dataclasses import dataclass

import anyio

from ctgapi.v1 import checks_pb2 as api
from ctgd.checks.runs import Checks
from ctgd.checks.status import Overview, draft_project
from ctgd.delivery.gate import Gate
from ctgd.delivery.policies import Policies
from ctgd.panes.registry import Panes
from ctgd.rpc.boundary import Context, rpc
from ctgd.tasks import Tasks


@dataclass(eq=False)
class CheckService:
    panes: Panes
    checks: Checks
    overview: Overview
    gate: Gate
    policies: Policies
    tasks: Tasks

    @rpc
    async def StartChecks(self, request: api.StartChecksRequest, context: Context) -> api.StartChecksResponse:
        checks = await self.tasks.complete(lambda: self.checks.start(request), request.request_key)
        return api.StartChecksResponse(checks=checks)

    @rpc
    async def GetCheck(self, request: api.GetCheckRequest, context: Context) -> api.GetCheckResponse:
        return api.GetCheckResponse(check=await self.checks.records.get(request.id))

    @rpc
    async def GetStatus(self, request: api.GetStatusRequest, context: Context) -> api.GetStatusResponse:
        status = await self.overview.status(self.panes.identify(request.caller))
        await self.tasks.complete(lambda: self.gate.add_to(status))
        return status

    @rpc
    async def DraftProject(self, request: api.DraftProjectRequest, context: Context) -> api.DraftProjectResponse:
        checkout = self.panes.identify(request.caller).require_checkout()
        drafted = await anyio.to_thread.run_sync(draft_project, checkout)
        proposal = await self.tasks.complete(lambda: self.policies.proposal(checkout.path))
        drafted.weakenings[:], drafted.weakening_digest = proposal
        return drafted

    @rpc
    async def ConfirmProject(self, request: api.ConfirmProjectRequest, context: Context) -> api.ConfirmProjectResponse:
        caller = self.panes.identify(request.caller)
        await self.tasks.complete(lambda: self.policies.confirm(caller, request.weakening_digest))
        return api.ConfirmProjectResponse()

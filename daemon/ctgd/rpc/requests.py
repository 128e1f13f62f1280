from dataclasses import dataclass

import anyio

from ctgapi.v1 import requests_pb2 as api
from ctgapi.v1.common_pb2 import Caller
from ctgd.delegation.intake import Intake
from ctgd.delegation.isolated import diffs
from ctgd.delegation.isolated.actions import Actions
from ctgd.delegation.isolated.branches import BranchLandings
from ctgd.delegation.isolated.disposal import Disposal
from ctgd.delegation.records import Saved
from ctgd.delegation.review.reviews import Reviews
from ctgd.delegation.views import Views
from ctgd.rpc.boundary import Context, rpc
from ctgd.tasks import Tasks


@dataclass(eq=False)
class RequestService:
    intake: Intake
    reviews: Reviews
    actions: Actions
    landings: BranchLandings
    disposal: Disposal
    views: Views
    tasks: Tasks

    @rpc
    async def Delegate(self, request: api.DelegateRequest, context: Context) -> api.DelegateResponse:
        created = await self.tasks.complete(lambda: self.intake.delegate(request), request.request_key)
        return api.DelegateResponse(request=self.views.of(created))

    @rpc
    async def StartReview(self, request: api.StartReviewRequest, context: Context) -> api.StartReviewResponse:
        created = await self.tasks.complete(lambda: self.reviews.start(request), request.request_key)
        return api.StartReviewResponse(request=self.views.of(created))

    @rpc
    async def GetRequest(self, request: api.GetRequestRequest, context: Context) -> api.GetRequestResponse:
        found = await self.views.find(request.request, request.caller)
        await self._seen(found, request.caller)
        return api.GetRequestResponse(request=self.views.of(found))

    async def _seen(self, saved: Saved, caller: Caller) -> None:
        if self.intake.handover.sessions.live and caller.directory:
            session = self.intake.panes.identify(caller).session
            await self.tasks.complete(lambda: self.intake.handover.seen(session, saved))

    @rpc
    async def ListRequests(self, request: api.ListRequestsRequest, context: Context) -> api.ListRequestsResponse:
        return api.ListRequestsResponse(requests=await self.views.listing(request.finished_limit))

    @rpc
    async def WatchRequest(self, request: api.WatchRequestRequest, context: Context) -> None:
        found = await self.views.find(request.request, request.caller)
        await self.views.watch(found, lambda view: context.write(api.WatchRequestResponse(request=view)))
        await self._seen(found, request.caller)

    @rpc
    async def StopRequest(self, request: api.StopRequestRequest, context: Context) -> api.StopRequestResponse:
        found = await self.views.find(request.request, request.caller)
        await self.tasks.complete(lambda: self.intake.stop(found, request.task, request.caller))
        return api.StopRequestResponse(request=self.views.of(found))

    @rpc
    async def ActOnRequest(self, request: api.ActOnRequestRequest, context: Context) -> api.ActOnRequestResponse:
        found = await self.views.find(request.request, request.caller)
        await self.tasks.complete(lambda: self.actions.act(found, request), request.request_key)
        return api.ActOnRequestResponse(request=self.views.of(found))

    @rpc
    async def StartLanding(self, request: api.StartLandingRequest, context: Context) -> api.StartLandingResponse:
        landing = await self.tasks.complete(lambda: self.landings.start(request), request.options.request_key)
        return api.StartLandingResponse(request=self.views.of(landing))

    @rpc
    async def GetDiff(self, request: api.GetDiffRequest, context: Context) -> api.GetDiffResponse:
        found = await self.views.find(request.request, request.caller)
        return await anyio.to_thread.run_sync(diffs.diff, found.record, request.task)

    @rpc
    async def SurveyWorktrees(
        self, request: api.SurveyWorktreesRequest, context: Context
    ) -> api.SurveyWorktreesResponse:
        owners = [await self.views.find(name, request.caller) for name in request.requests]
        return api.SurveyWorktreesResponse(removals=await self.disposal.survey(owners, request.caller))

    @rpc
    async def Discard(self, request: api.DiscardRequest, context: Context) -> api.DiscardResponse:
        owners = [await self.views.find(name, request.caller) for name in request.requests]
        refs = await self.tasks.complete(lambda: self.disposal.remove(owners, list(request.removals), request.caller))
        return api.DiscardResponse(rescue_refs=refs)

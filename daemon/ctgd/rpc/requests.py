from dataclasses import dataclass

from ctgapi.v1 import requests_pb2 as api
from ctgd.delegation.intake import Intake
from ctgd.delegation.review.reviews import Reviews
from ctgd.delegation.views import Views
from ctgd.rpc.boundary import Context, rpc
from ctgd.tasks import Tasks


@dataclass(eq=False)
class RequestService:
    intake: Intake
    reviews: Reviews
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
        return api.GetRequestResponse(request=self.views.of(await self.views.find(request.request, request.caller)))

    @rpc
    async def ListRequests(self, request: api.ListRequestsRequest, context: Context) -> api.ListRequestsResponse:
        return api.ListRequestsResponse(requests=await self.views.listing(request.finished_limit))

    @rpc
    async def WatchRequest(self, request: api.WatchRequestRequest, context: Context) -> None:
        found = await self.views.find(request.request, request.caller)
        await self.views.watch(found, lambda view: context.write(api.WatchRequestResponse(request=view)))

    @rpc
    async def StopRequest(self, request: api.StopRequestRequest, context: Context) -> api.StopRequestResponse:
        found = await self.views.find(request.request, request.caller)
        await self.tasks.complete(lambda: self.intake.stop(found, request.task, request.caller))
        return api.StopRequestResponse(request=self.views.of(found))

from dataclasses import dataclass
from importlib import resources

from ctgapi.v1 import common_pb2
from ctgapi.v1 import delivery_pb2 as api
from ctgd.delivery import graphs, projection
from ctgd.delivery.desk import Desk
from ctgd.delivery.records import Deliveries
from ctgd.delivery.state import Delivery
from ctgd.panes.registry import Panes
from ctgd.rpc.boundary import Context, rpc
from ctgd.tasks import Tasks

_HISTORY_PAGE = 50


@dataclass(eq=False)
class DeliveryService:
    panes: Panes
    deliveries: Deliveries
    desk: Desk
    tasks: Tasks

    async def _find(self, caller: common_pb2.Caller, delivery_id: str = "") -> Delivery:
        if delivery_id:
            return await self.deliveries.get(delivery_id)
        return await self.deliveries.require(self.panes.identify(caller).require_checkout().path)

    async def _view(self, delivery: Delivery) -> api.Delivery:
        return projection.whole(await self.tasks.complete(lambda: self.deliveries.standing_come_what_may(delivery)))

    @rpc
    async def GetGuide(self, request: api.GetGuideRequest, context: Context) -> api.GetGuideResponse:
        return api.GetGuideResponse(text=resources.files("ctgd.delivery").joinpath("guide.md").read_text("utf-8"))

    @rpc
    async def ActOnDelivery(self, request: api.ActOnDeliveryRequest, context: Context) -> api.ActOnDeliveryResponse:
        return await self.tasks.complete(lambda: self.desk.act(request), request.request_key)

    @rpc
    async def GetDelivery(self, request: api.GetDeliveryRequest, context: Context) -> api.GetDeliveryResponse:
        delivery = await self._find(request.caller, request.id)
        if request.await_reviewer:
            delivery = await self.deliveries.reviewed(delivery)
        return api.GetDeliveryResponse(delivery=await self._view(delivery))

    @rpc
    async def GetGraph(self, request: api.GetGraphRequest, context: Context) -> api.GetGraphResponse:
        view = await self._view(await self._find(request.caller))
        write = graphs.mermaid if request.mermaid else graphs.d2
        return api.GetGraphResponse(text=write(view.architecture if request.architecture else view.workflow))

    @rpc
    async def ListHistory(self, request: api.ListHistoryRequest, context: Context) -> api.ListHistoryResponse:
        delivery = await self._find(request.caller, request.id)
        rows = await self.deliveries.history(delivery, min(request.cursor, 1 << 62), _HISTORY_PAGE)
        return api.ListHistoryResponse(entries=[entry for _, entry in rows], cursor=rows[-1][0] if rows else 0)

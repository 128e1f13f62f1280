"""The part of the Python API that concerns a checkout's delivery."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from ctg.calls import Calls, new_key
from ctgapi.errors import wire_text
from ctgapi.v1 import delivery_pb2 as api
from ctgapi.v1.delivery_pb2_grpc import DeliveryServiceStub


class DeliveryCalls(Calls):
    def plan_guide(self) -> str:
        return self._call(DeliveryServiceStub, api.GetGuideResponse, api.GetGuideRequest()).text

    def plan(self, action: str, document: bytes | Mapping[str, Any] = b"", **fields: Any) -> api.ActOnDeliveryResponse:
        """`action` is a word of `ctg plan`, such as `design-review`. `fields` are those of ActOnDeliveryRequest."""
        request = api.ActOnDeliveryRequest(
            caller=self.caller(starts_work=True),
            request_key=new_key(),
            action=api.DeliveryAction.Value(f"DELIVERY_ACTION_{action.upper().replace('-', '_')}"),
            document=document if isinstance(document, bytes) else json.dumps(document).encode(),
            **fields,
        )
        return self._call(DeliveryServiceStub, api.ActOnDeliveryResponse, request, None)

    def delivery(self, delivery_id: str = "", await_reviewer: bool = False) -> api.Delivery:
        request = api.GetDeliveryRequest(caller=self.caller(), id=wire_text(delivery_id), await_reviewer=await_reviewer)
        return self._call(DeliveryServiceStub, api.GetDeliveryResponse, request, None).delivery

    def plan_graph(self, architecture: bool = False, mermaid: bool = False) -> str:
        request = api.GetGraphRequest(caller=self.caller(), architecture=architecture, mermaid=mermaid)
        return self._call(DeliveryServiceStub, api.GetGraphResponse, request, None).text

    def plan_history(self, delivery_id: str = "") -> Iterator[dict[str, Any]]:
        request = api.ListHistoryRequest(caller=self.caller(), id=wire_text(delivery_id))
        while (page := self._call(DeliveryServiceStub, api.ListHistoryResponse, request)).entries:
            yield from map(json.loads, page.entries)
            request.cursor = page.cursor

"""The part of the Python API that concerns connected sessions."""

from ctg.calls import Calls
from ctgapi.v1 import sessions_pb2 as api
from ctgapi.v1.sessions_pb2_grpc import SessionServiceStub

# Over the daemon's longest wait for a checkout, and under the time that `ctg connect` gives a hook.
_HOOK_SECONDS = 50


class SessionCalls(Calls):
    def sessions(self, pane_id: str = "") -> api.ListSessionsResponse:
        return self._call(SessionServiceStub, api.ListSessionsResponse, api.ListSessionsRequest(pane_id=pane_id))

    def report_hook(self, report: api.ReportHookRequest) -> api.ReportHookResponse:
        report.caller.CopyFrom(self.caller())
        return self._call(SessionServiceStub, api.ReportHookResponse, report, _HOOK_SECONDS)

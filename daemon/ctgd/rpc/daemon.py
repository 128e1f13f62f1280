import json
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import anyio
from pydantic import TypeAdapter

from ctgapi import __version__
from ctgapi.errors import NOT_FOUND, CtgError
from ctgapi.v1 import daemon_pb2 as api
from ctgd import doctor
from ctgd.config import ConfigFile
from ctgd.documents import suggestion
from ctgd.instance import Instance
from ctgd.panes.registry import Panes
from ctgd.rpc.boundary import Context, any_version, rpc
from ctgd.store.store import Store

_EVENTS_PER_MESSAGE = 500


@dataclass(eq=False)
class DaemonService:
    instance: Instance
    store: Store
    panes: Panes
    config: ConfigFile
    schemas: Mapping[str, Any]
    stop: Callable[[bool], None]
    started_unix_seconds: float = field(default_factory=time.time)

    @any_version
    async def GetDaemon(self, request: api.GetDaemonRequest, context: Context) -> api.GetDaemonResponse:
        return api.GetDaemonResponse(
            pid=os.getpid(),
            version=__version__,
            socket=os.fsencode(self.instance.socket),
            log_file=os.fsencode(self.instance.home.log_file),
            config_file=os.fsencode(self.config.path),
            started_unix_seconds=self.started_unix_seconds,
            pane_count=len(self.panes.live),
        )

    @any_version
    async def StopDaemon(self, request: api.StopDaemonRequest, context: Context) -> api.StopDaemonResponse:
        self.panes.refuse_workers(request.caller, "stop the daemon")
        self.stop(request.restart)
        return api.StopDaemonResponse()

    @rpc
    async def ReadEvents(self, request: api.ReadEventsRequest, context: Context) -> None:
        since = min(request.since, 1 << 62)
        while True:
            committed = self.store.committed.next()
            if events := await self.store.events(since, _EVENTS_PER_MESSAGE):
                await context.write(api.ReadEventsResponse(events=events))
                since = events[-1].number
            elif request.follow:
                await committed.wait()
            else:
                return

    @rpc
    async def GetSchema(self, request: api.GetSchemaRequest, context: Context) -> api.GetSchemaResponse:
        if (model := self.schemas.get(request.name.lower())) is None:
            message = f"there is no schema `{request.name[:60]}`; {suggestion(request.name, self.schemas)}"
            raise CtgError(NOT_FOUND, message, f"run `ctg schema` with one of: {', '.join(self.schemas)}")
        return api.GetSchemaResponse(json_schema=json.dumps(TypeAdapter(model).json_schema(), indent=2))

    @rpc
    async def Diagnose(self, request: api.DiagnoseRequest, context: Context) -> api.DiagnoseResponse:
        findings = await anyio.to_thread.run_sync(doctor.diagnose, self.instance.home, self.config)
        return api.DiagnoseResponse(findings=findings)

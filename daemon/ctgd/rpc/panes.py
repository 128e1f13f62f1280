import os
from dataclasses import dataclass

from ctgapi.errors import INVALID, CtgError
from ctgapi.v1 import panes_pb2 as api
from ctgd.panes.commands import PaneCommands
from ctgd.panes.following import Following
from ctgd.panes.registry import Panes
from ctgd.panes.terminals import Terminals
from ctgd.rpc.boundary import Context, rpc
from ctgd.tasks import Tasks
from ctgd.workspace.checkout import locate


@dataclass(eq=False)
class PaneService:
    panes: Panes
    commands: PaneCommands
    terminals: Terminals
    following: Following
    tasks: Tasks

    @rpc
    async def StartPane(self, request: api.StartPaneRequest, context: Context) -> api.StartPaneResponse:
        pane = await self.tasks.complete(lambda: self.commands.start(request), request.request_key)
        return api.StartPaneResponse(pane=self.panes.view(pane))

    @rpc
    async def GetPane(self, request: api.GetPaneRequest, context: Context) -> api.GetPaneResponse:
        return api.GetPaneResponse(pane=self.panes.view(await self.panes.find(request.pane, request.caller)))

    @rpc
    async def ListPanes(self, request: api.ListPanesRequest, context: Context) -> api.ListPanesResponse:
        panes, truncated = await self.panes.listing(request.ended_limit)
        return api.ListPanesResponse(panes=map(self.panes.view, panes), truncated=truncated)

    @rpc
    async def FollowPane(self, request: api.FollowPaneRequest, context: Context) -> None:
        await self.following.follow(await self.panes.find(request.pane, request.caller), request, context.write)

    @rpc
    async def WaitForText(self, request: api.WaitForTextRequest, context: Context) -> api.WaitForTextResponse:
        if not request.text:
            raise CtgError(INVALID, "the text to wait for is empty", "give some text, or wait for the end without it")
        pane = await self.panes.find(request.pane, request.caller)
        found = await self.following.wait_for_text(pane, request.text)
        return api.WaitForTextResponse(found=found, pane=self.panes.view(await self.panes.get(pane.id)))

    @rpc
    async def GetScreen(self, request: api.GetScreenRequest, context: Context) -> api.GetScreenResponse:
        screen = self.terminals.screen(await self.panes.find(request.pane, request.caller))
        text, (columns, rows) = await screen.look(lambda shown: (shown.text(), shown.size))
        return api.GetScreenResponse(text=text, size=api.TerminalSize(columns=columns, rows=rows))

    @rpc
    async def StopPane(self, request: api.StopPaneRequest, context: Context) -> api.StopPaneResponse:
        pane = await self.panes.find_to_change(request.pane, request.caller)
        pane = await self.tasks.complete(lambda: self.commands.stop(pane, request.interrupt, request.client_id))
        return api.StopPaneResponse(pane=self.panes.view(pane))

    @rpc
    async def RestartPane(self, request: api.RestartPaneRequest, context: Context) -> api.RestartPaneResponse:
        pane, caller = (
            await self.panes.find_to_change(request.pane, request.caller),
            self.panes.identify(request.caller),
        )
        key = request.request_key
        pane = await self.tasks.complete(lambda: self.commands.restart(pane, caller, key), key)
        return api.RestartPaneResponse(pane=self.panes.view(pane))

    @rpc
    async def UnlockPane(self, request: api.UnlockPaneRequest, context: Context) -> api.UnlockPaneResponse:
        self.panes.refuse_workers(request.caller, "unlock a checkout")
        pane = await self.panes.find(request.pane, request.caller)
        return api.UnlockPaneResponse(pane=self.panes.view(await self.commands.unlock(pane)))

    @rpc
    async def SendInput(self, request: api.SendInputRequest, context: Context) -> api.SendInputResponse:
        pane = await self.panes.find_to_change(request.pane, request.caller)
        session = self.panes.identify(request.caller).session if request.caller.directory else ""
        await self.tasks.complete(
            lambda: self.panes.require_open(session, locate(os.fsdecode(pane.checkout), "") if pane.checkout else None)
        )
        await self.tasks.complete(lambda: self.terminals.send(pane, request), request.request_key)
        return api.SendInputResponse()

    @rpc
    async def WriteStdin(self, request: api.WriteStdinRequest, context: Context) -> api.WriteStdinResponse:
        await self.terminals.write_stdin(await self.panes.get(request.pane_id), request)
        return api.WriteStdinResponse()

    @rpc
    async def CloseOutput(self, request: api.CloseOutputRequest, context: Context) -> api.CloseOutputResponse:
        await self.terminals.close_output(await self.panes.get(request.pane_id), request.stream)
        return api.CloseOutputResponse()

    @rpc
    async def ConfirmOutput(self, request: api.ConfirmOutputRequest, context: Context) -> api.ConfirmOutputResponse:
        self.commands.confirm_output(request.pane_id, request.client_id)
        return api.ConfirmOutputResponse()

    @rpc
    async def ResizeViewer(self, request: api.ResizeViewerRequest, context: Context) -> api.ResizeViewerResponse:
        self.terminals.resize(request.pane_id, request.viewer)
        return api.ResizeViewerResponse()

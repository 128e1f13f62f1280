"""The Python API: one typed method for each thing that the daemon can do. Failures raise `CtgError`.

with Client() as client:
    pane = client.start(["make", "test"])
    print(client.wait(pane.id).exit_code)
"""

import json
import os
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ctg.calls import method_of, new_key
from ctg.connection import PATIENCE_SECONDS
from ctg.delivery import DeliveryCalls
from ctg.sessions import SessionCalls
from ctgapi.errors import UNAVAILABLE, CtgError, wire_text
from ctgapi.v1 import checks_pb2, daemon_pb2, panes_pb2, requests_pb2, workers_pb2, workspace_pb2, worktrees_pb2
from ctgapi.v1.checks_pb2 import Check
from ctgapi.v1.checks_pb2_grpc import CheckServiceStub
from ctgapi.v1.daemon_pb2_grpc import DaemonServiceStub
from ctgapi.v1.panes_pb2 import Access, Foreground, Output, OutputFormat, Pane, Stream, TerminalSize, Viewer
from ctgapi.v1.panes_pb2_grpc import PaneServiceStub
from ctgapi.v1.requests_pb2 import Action, Removal, Request
from ctgapi.v1.requests_pb2_grpc import RequestServiceStub
from ctgapi.v1.workers_pb2_grpc import WorkerServiceStub
from ctgapi.v1.workspace_pb2_grpc import WorkspaceServiceStub
from ctgapi.v1.worktrees_pb2_grpc import WorktreeServiceStub


class Client(DeliveryCalls, SessionCalls):
    """Acts as this process would, unless given another directory or environment. Safe to share between threads."""

    # Panes. Wherever one is named, an id or a name will do.

    def start(
        self,
        argv: Sequence[str],
        *,
        name: str = "",
        access: Access.ValueType = Access.ACCESS_WRITE,
        terminal: TerminalSize | None = None,
        timeout_seconds: float | None = None,
        wait_for_checkout: bool = True,
        foreground: Foreground | None = None,
        request_key: str = "",
    ) -> Pane:
        """Start a command, or queue it. With `foreground`, follow it next with `request_key` as the client id."""
        request = panes_pb2.StartPaneRequest(
            caller=self.caller(starts_work=True),
            request_key=request_key or new_key(),
            argv=map(os.fsencode, argv),
            name=wire_text(name),
            access=access,
            terminal=terminal,
            timeout_seconds=timeout_seconds,
            no_wait=not wait_for_checkout,
            foreground=foreground,
        )
        return self._call(PaneServiceStub, panes_pb2.StartPaneResponse, request).pane

    def show(self, pane: str) -> Pane:
        request = panes_pb2.GetPaneRequest(caller=self.caller(), pane=wire_text(pane))
        return self._call(PaneServiceStub, panes_pb2.GetPaneResponse, request).pane

    def panes(self, ended_limit: int = 0) -> panes_pb2.ListPanesResponse:
        return self._call(
            PaneServiceStub, panes_pb2.ListPanesResponse, panes_pb2.ListPanesRequest(ended_limit=ended_limit)
        )

    def follow(
        self,
        pane: str,
        output: OutputFormat.ValueType = OutputFormat.OUTPUT_FORMAT_RAW,
        *,
        existing_only: bool = False,
        client_id: str = "",
        viewer: Viewer | None = None,
        repaint: bool = False,
        timeout: float | None = None,
    ) -> Iterator[Pane | Output]:
        """The pane at each change and its output, with nothing lost or repeated if the daemon restarts."""
        request = panes_pb2.FollowPaneRequest(
            caller=self.caller(),
            pane=wire_text(pane),
            format=output,
            existing_only=existing_only,
            client_id=client_id,
            repaint=repaint,
        )

        def resumed() -> panes_pb2.FollowPaneRequest:
            if viewer is not None:
                request.viewer.CopyFrom(viewer)
            return request

        reply: panes_pb2.FollowPaneResponse
        for reply in self.connection.stream(method_of(PaneServiceStub, "FollowPane"), resumed, timeout):
            if reply.HasField("pane"):
                request.pane = reply.pane.id
                yield reply.pane
            else:
                request.offset = reply.output.next_offset
                yield reply.output

    def wait(self, pane: str, timeout: float | None = None) -> Pane:
        """The pane once it is ended or unproven."""
        *_, last = self.follow(pane, OutputFormat.OUTPUT_FORMAT_UNSPECIFIED, timeout=timeout)
        assert isinstance(last, Pane)
        return last

    def wait_for_text(self, pane: str, text: str, timeout: float | None = None) -> panes_pb2.WaitForTextResponse:
        request = panes_pb2.WaitForTextRequest(caller=self.caller(), pane=wire_text(pane), text=os.fsencode(text))
        return self._call(PaneServiceStub, panes_pb2.WaitForTextResponse, request, timeout)

    def logs(self, pane: str, output: OutputFormat.ValueType = OutputFormat.OUTPUT_FORMAT_RAW) -> bytes:
        """What is stored so far, both streams together. `follow` also tells where bytes were dropped."""
        return b"".join(item.data for item in self.follow(pane, output, existing_only=True) if isinstance(item, Output))

    def screen(self, pane: str) -> panes_pb2.GetScreenResponse:
        request = panes_pb2.GetScreenRequest(caller=self.caller(), pane=wire_text(pane))
        return self._call(PaneServiceStub, panes_pb2.GetScreenResponse, request)

    def stop(self, pane: str, *, interrupt: bool = False, client_id: str = "") -> Pane:
        """Returns after the proof, or when the pane is unproven."""
        request = panes_pb2.StopPaneRequest(
            caller=self.caller(), pane=wire_text(pane), interrupt=interrupt, client_id=client_id
        )
        return self._call(PaneServiceStub, panes_pb2.StopPaneResponse, request, None).pane

    def restart(self, pane: str) -> Pane:
        caller = self.caller(starts_work=True)
        request = panes_pb2.RestartPaneRequest(caller=caller, request_key=new_key(), pane=wire_text(pane))
        return self._call(PaneServiceStub, panes_pb2.RestartPaneResponse, request, None).pane

    def unlock(self, pane: str) -> Pane:
        request = panes_pb2.UnlockPaneRequest(caller=self.caller(), pane=wire_text(pane))
        return self._call(PaneServiceStub, panes_pb2.UnlockPaneResponse, request).pane

    def send(
        self, pane: str, text: bytes = b"", keys: Sequence[str] = (), *, paste: bool = True, viewer_id: str = ""
    ) -> None:
        request = panes_pb2.SendInputRequest(
            caller=self.caller(),
            request_key=new_key(),
            pane=wire_text(pane),
            text=text,
            paste=paste,
            keys=map(wire_text, keys),
            viewer_id=viewer_id,
        )
        self._call(PaneServiceStub, panes_pb2.SendInputResponse, request)

    def write_stdin(self, pane_id: str, offset: int, data: bytes, end: bool = False) -> None:
        request = panes_pb2.WriteStdinRequest(pane_id=pane_id, offset=offset, data=data, end=end)
        self._call(PaneServiceStub, panes_pb2.WriteStdinResponse, request, None)

    def close_output(self, pane_id: str, stream: Stream.ValueType) -> None:
        self._call(
            PaneServiceStub, panes_pb2.CloseOutputResponse, panes_pb2.CloseOutputRequest(pane_id=pane_id, stream=stream)
        )

    def confirm_output(self, pane_id: str, client_id: str) -> None:
        request = panes_pb2.ConfirmOutputRequest(pane_id=pane_id, client_id=client_id)
        self._call(PaneServiceStub, panes_pb2.ConfirmOutputResponse, request)

    def resize(self, pane_id: str, viewer: Viewer) -> None:
        self._call(
            PaneServiceStub,
            panes_pb2.ResizeViewerResponse,
            panes_pb2.ResizeViewerRequest(pane_id=pane_id, viewer=viewer),
        )

    # Checkouts and checks.

    def claims(self) -> workspace_pb2.ListClaimsResponse:
        return self._call(WorkspaceServiceStub, workspace_pb2.ListClaimsResponse, workspace_pb2.ListClaimsRequest())

    def fingerprint(self) -> workspace_pb2.GetFingerprintResponse:
        request = workspace_pb2.GetFingerprintRequest(caller=self.caller())
        return self._call(WorkspaceServiceStub, workspace_pb2.GetFingerprintResponse, request, None)

    def start_checks(
        self,
        names: Sequence[str] = (),
        argv: Sequence[str] = (),
        *,
        if_stale: bool = False,
        timeout_seconds: float | None = None,
        request_key: str = "",
        stdout_pipe: int = 0,
        merge_stderr: bool = False,
        copy: bool = False,
    ) -> list[Check]:
        request = checks_pb2.StartChecksRequest(
            caller=self.caller(starts_work=True),
            request_key=request_key or new_key(),
            names=map(wire_text, names),
            argv=map(os.fsencode, argv),
            if_stale=if_stale,
            timeout_seconds=timeout_seconds,
            stdout_pipe=stdout_pipe,
            merge_stderr=merge_stderr,
            copy=copy,
        )
        return list(self._call(CheckServiceStub, checks_pb2.StartChecksResponse, request, None).checks)

    def check_result(self, check_id: str) -> Check:
        return self._call(CheckServiceStub, checks_pb2.GetCheckResponse, checks_pb2.GetCheckRequest(id=check_id)).check

    def check(
        self, names: Sequence[str] = (), argv: Sequence[str] = (), *, if_stale: bool = False, copy: bool = False
    ) -> list[Check]:
        """Run checks and wait for their results."""
        key, results = new_key(), []
        for check in self.start_checks(names, argv, if_stale=if_stale, request_key=key, copy=copy):
            if not check.outcome:
                list(self.follow(check.id, OutputFormat.OUTPUT_FORMAT_UNSPECIFIED, client_id=key))
            results.append(check if check.outcome else self.check_result(check.id))
        return results

    def status(self) -> checks_pb2.GetStatusResponse:
        return self._call(
            CheckServiceStub, checks_pb2.GetStatusResponse, checks_pb2.GetStatusRequest(caller=self.caller()), None
        )

    def draft_project(self) -> checks_pb2.DraftProjectResponse:
        return self._call(
            CheckServiceStub, checks_pb2.DraftProjectResponse, checks_pb2.DraftProjectRequest(caller=self.caller())
        )

    def confirm_project(self, weakening_digest: str) -> None:
        """Accept the weaker .ctg.toml that `draft_project` described. Call it only on a person's word."""
        request = checks_pb2.ConfirmProjectRequest(
            caller=self.caller(starts_work=True), weakening_digest=weakening_digest
        )
        self._call(CheckServiceStub, checks_pb2.ConfirmProjectResponse, request)

    # Workers and requests.

    def delegate(self, document: bytes | Mapping[str, Any], *, dry_run: bool = False) -> Request:
        """Submit a request, as the bytes of a JSON or YAML file or as a mapping."""
        data = document if isinstance(document, bytes) else json.dumps(document).encode()
        return self._delegate(requests_pb2.DelegateRequest(document=data, dry_run=dry_run))

    def delegate_tasks(
        self, tasks: Sequence[str], *, role: str = "", access: str = "", isolated: bool = False, dry_run: bool = False
    ) -> Request:
        quick = requests_pb2.QuickRequest(
            tasks=map(wire_text, tasks), role=wire_text(role), access=access, isolated=isolated
        )
        return self._delegate(requests_pb2.DelegateRequest(quick=quick, dry_run=dry_run))

    def _delegate(self, request: requests_pb2.DelegateRequest) -> Request:
        request.MergeFrom(requests_pb2.DelegateRequest(caller=self.caller(starts_work=True), request_key=new_key()))
        return self._call(RequestServiceStub, requests_pb2.DelegateResponse, request).request

    def start_review(self, words: Sequence[str] = (), brief: bytes = b"") -> Request:
        request = requests_pb2.StartReviewRequest(
            caller=self.caller(starts_work=True), request_key=new_key(), words=map(wire_text, words), brief=brief
        )
        return self._call(RequestServiceStub, requests_pb2.StartReviewResponse, request, None).request

    def request(self, request_id: str) -> Request:
        request = requests_pb2.GetRequestRequest(caller=self.caller(), request=wire_text(request_id))
        return self._call(RequestServiceStub, requests_pb2.GetRequestResponse, request).request

    def requests(self, finished_limit: int = 0) -> requests_pb2.ListRequestsResponse:
        request = requests_pb2.ListRequestsRequest(finished_limit=finished_limit)
        return self._call(RequestServiceStub, requests_pb2.ListRequestsResponse, request)

    def watch_request(self, request_id: str, timeout: float | None = None) -> Iterator[Request]:
        """The request at each change, until nothing more will happen to it by itself."""
        request = requests_pb2.WatchRequestRequest(caller=self.caller(), request=wire_text(request_id))
        for reply in self.connection.stream(method_of(RequestServiceStub, "WatchRequest"), lambda: request, timeout):
            yield reply.request

    def wait_request(self, request_id: str, timeout: float | None = None) -> Request:
        return deque(self.watch_request(request_id, timeout), maxlen=1).pop()

    def stop_request(self, request_id: str, task: str = "") -> Request:
        request = requests_pb2.StopRequestRequest(
            caller=self.caller(), request=wire_text(request_id), task=wire_text(task)
        )
        return self._call(RequestServiceStub, requests_pb2.StopRequestResponse, request, None).request

    def act(self, request_id: str, action: Action.ValueType, **fields: Any) -> Request:
        """Act on an isolated request. The fields are `ActOnRequestRequest`'s; `wait_request` gives the result."""
        request = requests_pb2.ActOnRequestRequest(
            caller=self.caller(starts_work=True),
            request_key=new_key(),
            request=wire_text(request_id),
            action=action,
            **fields,
        )
        return self._call(RequestServiceStub, requests_pb2.ActOnRequestResponse, request, None).request

    def land(self, names: Sequence[str], *, allow_suite_change: bool = False, **options: Any) -> Request:
        """Start landing a request or branches. The options are `ActOnRequestRequest`'s."""
        asked = requests_pb2.ActOnRequestRequest(caller=self.caller(starts_work=True), request_key=new_key(), **options)
        request = requests_pb2.StartLandingRequest(
            names=map(os.fsencode, names), options=asked, allow_suite_change=allow_suite_change
        )
        return self._call(RequestServiceStub, requests_pb2.StartLandingResponse, request, None).request

    def diff(self, request_id: str, task: str = "") -> requests_pb2.GetDiffResponse:
        request = requests_pb2.GetDiffRequest(caller=self.caller(), request=wire_text(request_id), task=wire_text(task))
        return self._call(RequestServiceStub, requests_pb2.GetDiffResponse, request, None)

    def survey(self, request_ids: Sequence[str] = ()) -> list[Removal]:
        request = requests_pb2.SurveyWorktreesRequest(caller=self.caller(), requests=map(wire_text, request_ids))
        return list(self._call(RequestServiceStub, requests_pb2.SurveyWorktreesResponse, request, None).removals)

    def discard(self, request_ids: Sequence[str], removals: Sequence[Removal]) -> list[str]:
        """Only on a person's word, after showing them the survey. Returns the rescue refs."""
        caller = self.caller(starts_work=True)
        request = requests_pb2.DiscardRequest(caller=caller, requests=map(wire_text, request_ids), removals=removals)
        return list(self._call(RequestServiceStub, requests_pb2.DiscardResponse, request, None).rescue_refs)

    def roles(self) -> workers_pb2.ListRolesResponse:
        request = workers_pb2.ListRolesRequest(caller=self.caller(starts_work=True))
        return self._call(WorkerServiceStub, workers_pb2.ListRolesResponse, request)

    def tools(self) -> workers_pb2.ListToolsResponse:
        request = workers_pb2.ListToolsRequest(caller=self.caller())
        return self._call(WorkerServiceStub, workers_pb2.ListToolsResponse, request)

    def call_tool(self, name: str, arguments: Mapping[str, Any]) -> str:
        request = workers_pb2.CallToolRequest(caller=self.caller(), name=name, arguments_json=json.dumps(arguments))
        return self._call(WorkerServiceStub, workers_pb2.CallToolResponse, request).text

    # Worktrees to work in.

    def create_worktree(self, name: str, base: str = "") -> worktrees_pb2.Worktree:
        request = worktrees_pb2.CreateWorktreeRequest(
            caller=self.caller(starts_work=True), request_key=new_key(), name=wire_text(name), base=wire_text(base)
        )
        return self._call(WorktreeServiceStub, worktrees_pb2.CreateWorktreeResponse, request, None).worktree

    def worktrees(self) -> worktrees_pb2.ListWorktreesResponse:
        request = worktrees_pb2.ListWorktreesRequest(caller=self.caller())
        return self._call(WorktreeServiceStub, worktrees_pb2.ListWorktreesResponse, request, None)

    def worktree(self, name: str) -> worktrees_pb2.Worktree:
        request = worktrees_pb2.GetWorktreeRequest(caller=self.caller(), name=wire_text(name))
        return self._call(WorktreeServiceStub, worktrees_pb2.GetWorktreeResponse, request).worktree

    def remove_worktree(self, name: str, keep_branch: bool = False) -> None:
        caller = self.caller(starts_work=True)
        request = worktrees_pb2.RemoveWorktreeRequest(caller=caller, name=wire_text(name), keep_branch=keep_branch)
        self._call(WorktreeServiceStub, worktrees_pb2.RemoveWorktreeResponse, request, None)

    # The daemon.

    def daemon(self) -> daemon_pb2.GetDaemonResponse:
        return self._call(DaemonServiceStub, daemon_pb2.GetDaemonResponse, daemon_pb2.GetDaemonRequest())

    def stop_daemon(self, restart: bool = False) -> None:
        """Returns once it has exited. Panes run on."""
        with Client(self._directory, self._environment, auto_start=False) as client:
            pid = client.daemon().pid
            try:
                client._call(
                    DaemonServiceStub,
                    daemon_pb2.StopDaemonResponse,
                    daemon_pb2.StopDaemonRequest(restart=restart, caller=self.caller()),
                )
            except CtgError as error:
                if error.kind != UNAVAILABLE:
                    raise
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.home.daemon_lives() and ((address := self.home.address()) is None or address.pid == pid):
            if time.monotonic() > deadline:
                raise CtgError(UNAVAILABLE, "the daemon has not exited", f"`kill -KILL {pid}` is safe; panes run on")
            time.sleep(0.01)

    def events(self, since: int = 0, follow: bool = False) -> Iterator[daemon_pb2.Event]:
        request = daemon_pb2.ReadEventsRequest(since=since, follow=follow)
        reply: daemon_pb2.ReadEventsResponse
        for reply in self.connection.stream(method_of(DaemonServiceStub, "ReadEvents"), lambda: request):
            for event in reply.events:
                request.since = event.number
                yield event

    def schema(self, name: str) -> str:
        return self._call(
            DaemonServiceStub, daemon_pb2.GetSchemaResponse, daemon_pb2.GetSchemaRequest(name=wire_text(name))
        ).json_schema

    def diagnose(self) -> daemon_pb2.DiagnoseResponse:
        return self._call(DaemonServiceStub, daemon_pb2.DiagnoseResponse, daemon_pb2.DiagnoseRequest())

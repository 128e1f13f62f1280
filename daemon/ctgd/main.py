"""Wires the daemon together, and runs it until it is told to stop."""

import faulthandler
import logging
import os
import signal
from functools import partial

import anyio

from ctgapi import __version__
from ctgapi.errors import CtgError
from ctgapi.v1 import (
    checks_pb2_grpc,
    daemon_pb2_grpc,
    delivery_pb2_grpc,
    panes_pb2_grpc,
    requests_pb2_grpc,
    sessions_pb2_grpc,
    workers_pb2_grpc,
    workspace_pb2_grpc,
    worktrees_pb2_grpc,
)
from ctgapi.v1.daemon_pb2 import EventKind
from ctgapi.v1.panes_pb2 import PaneKind
from ctgd.agents.roles import Frontmatter
from ctgd.agents.workers import SLOT as WORKER_SLOT
from ctgd.agents.workers import Workers
from ctgd.checks import runs
from ctgd.checks.project import Project
from ctgd.checks.status import Overview
from ctgd.config import ConfigFile, WholeConfig
from ctgd.delegation import forms
from ctgd.delegation.direct import DirectRunner
from ctgd.delegation.handover import Handover
from ctgd.delegation.intake import Intake
from ctgd.delegation.isolated.actions import Actions
from ctgd.delegation.isolated.bench import Services
from ctgd.delegation.isolated.branches import BranchLandings
from ctgd.delegation.isolated.disposal import Disposal
from ctgd.delegation.isolated.runner import IsolatedRunner
from ctgd.delegation.records import Requests
from ctgd.delegation.review.reviews import Reviews
from ctgd.delegation.views import Views
from ctgd.delivery import forms as delivery_forms
from ctgd.delivery.binding import SessionGate
from ctgd.delivery.desk import Desk
from ctgd.delivery.gate import Gate
from ctgd.delivery.independent import Reviewers
from ctgd.delivery.policies import Policies
from ctgd.delivery.records import Deliveries
from ctgd.instance import Instance, make_private_directory, start_log
from ctgd.notifier import Notifier
from ctgd.panes.commands import PaneCommands
from ctgd.panes.following import Following
from ctgd.panes.registry import Panes
from ctgd.panes.retention import Retention
from ctgd.panes.terminals import Terminals
from ctgd.rpc.checks import CheckService
from ctgd.rpc.daemon import DaemonService
from ctgd.rpc.delivery import DeliveryService
from ctgd.rpc.panes import PaneService
from ctgd.rpc.requests import RequestService
from ctgd.rpc.server import Listener
from ctgd.rpc.sessions import SessionService
from ctgd.rpc.workers import WorkerService
from ctgd.rpc.workspace import WorkspaceService
from ctgd.rpc.worktrees import WorktreeService
from ctgd.sessions.closed import ClosedCheckouts
from ctgd.sessions.holds import Holds
from ctgd.sessions.hooks import Hooks
from ctgd.sessions.registry import Sessions
from ctgd.store.store import Change, Store, persistently
from ctgd.tasks import Tasks
from ctgd.workspace.admission import Admission
from ctgd.workspace.fingerprint import Fingerprints
from ctgd.worktrees import environment
from ctgd.worktrees.copies import Copies
from ctgd.worktrees.everyday import Everyday
from ctgd.worktrees.records import Worktrees
from ctgd.worktrees.workshop import Workshop

log = logging.getLogger(__name__)
_HOUSEKEEPING_SECONDS = 1


class Daemon:
    def __init__(self, instance: Instance, config: ConfigFile, store: Store, tasks: Tasks) -> None:
        self._instance, self._store, self._tasks = instance, store, tasks
        self._stopping = anyio.Event()
        self._restart = False
        home = instance.home
        self._admission = admission = Admission(
            store, lambda: {runs.SLOT: config.latest.max_checks, WORKER_SLOT: config.workers.settings.max_workers}
        )
        fingerprints = Fingerprints(home.state_directory)
        self._panes = panes = Panes(home, store, admission, config, tasks)
        self._checks = checks = runs.Checks(panes, store, admission, fingerprints)
        self._workers = workers = Workers(panes, store, fingerprints, config, tasks)
        panes.stewards.update({PaneKind.PANE_KIND_CHECK: checks, PaneKind.PANE_KIND_WORKER: workers})
        terminals = Terminals(panes)
        following = Following(panes, terminals, workers.transcript)
        self._retention = Retention(panes, store, config, pinned=lambda: following.readers)

        callers = os.path.join(home.state_directory, "callers")
        make_private_directory(callers)
        self._requests = requests = Requests(store, callers, panes.boot_id)
        self._worktrees = worktrees = Worktrees(store, home.worktrees_directory)
        panes.adapt = partial(environment.adapt, worktrees)
        workshop = Workshop(worktrees, panes)
        isolated = IsolatedRunner(Services(requests, panes, admission, checks, workers, workshop, fingerprints, config))
        views = Views(requests, workers, panes, admission, isolated)
        self._sessions = sessions = Sessions(store)
        handover = Handover(requests, sessions)
        self._intake = intake = Intake(requests, views, panes, store, admission, config, tasks, isolated, handover)
        reviews = Reviews(intake, fingerprints)
        intake.direct = DirectRunner(requests, workers, panes, admission, reviews.conclude)

        actions = Actions(isolated)
        landings = BranchLandings(intake, actions, worktrees)
        checks.take_copy = Copies(workshop, panes, fingerprints, config).take
        overview = Overview(panes, admission, fingerprints, checks.records, config)
        everyday = Everyday(workshop, panes, store, overview, config, landings.has_landed)

        self._policies = policies = Policies(store)
        deliveries = Deliveries(store, policies, fingerprints)
        checks.gate = gate = Gate(deliveries)
        self._reviewers = Reviewers(deliveries, intake)
        desk = Desk(deliveries, self._reviewers, panes, sessions, config, os.path.join(home.state_directory, "diffs"))

        binding = SessionGate(deliveries, gate, sessions)
        panes.session_of, panes.require_open = sessions.of_caller, binding.require_open
        panes.before_write = binding.before_write
        commands = PaneCommands(panes, store, admission, config)
        commands.command_to_resume = sessions.command_to_resume
        self._holds = Holds(sessions, admission, store, config, panes.boot_id)
        hooks = Hooks(sessions, self._holds, panes, admission, binding, handover.take)
        self._closed = ClosedCheckouts(home, admission, sessions, policies.gated)
        for changes in (admission.changed, sessions.changed, policies.changed):
            changes.listeners.append(self._closed.refresh)
        self._notifier = Notifier(store, panes, requests, config)

        schemas = {"config": WholeConfig, "project": Project, "request": forms.Form, "role": Frontmatter}
        schemas |= delivery_forms.SCHEMAS
        servicers = {
            daemon_pb2_grpc: DaemonService(instance, store, panes, config, schemas, self._stop),
            panes_pb2_grpc: PaneService(panes, commands, terminals, following, tasks),
            workspace_pb2_grpc: WorkspaceService(panes, admission, fingerprints),
            checks_pb2_grpc: CheckService(panes, checks, overview, gate, policies, tasks),
            delivery_pb2_grpc: DeliveryService(panes, deliveries, desk, tasks),
            worktrees_pb2_grpc: WorktreeService(panes, everyday, tasks),
            sessions_pb2_grpc: SessionService(sessions, hooks, tasks),
            workers_pb2_grpc: WorkerService(panes, config),
            requests_pb2_grpc: RequestService(intake, reviews, actions, landings, Disposal(isolated), views, tasks),
        }
        self._listener = Listener(instance.socket, servicers)

    async def serve(self) -> int:
        self._tasks.spawn(self._store.run)
        self._tasks.spawn(self._stop_on_signal)
        await self._admission.load()
        await self._checks.load()
        await self._panes.load()
        await self._workers.load()
        await self._worktrees.load()
        await self._requests.load()
        await self._sessions.load()
        await self._policies.load()
        self._closed.refresh()
        self._tasks.spawn(partial(self._notifier.run, await self._notifier.latest_event()))
        self._tasks.spawn(self._holds.watch)
        await self._panes.resume()
        self._intake.resume()
        await self._reviewers.resume()
        await self._listener.bind_if_missing()
        # Until here, a failure goes to the starter.
        start_log(self._instance.home)
        faulthandler.enable()
        self._instance.arrange_revival()
        self._instance.announce_ready()
        log.info("ctgd %s started as pid %d, with %d unfinished panes", __version__, os.getpid(), len(self._panes.live))
        started = Change()
        started.event(EventKind.EVENT_KIND_DAEMON_STARTED, "", f"version {__version__}, pid {os.getpid()}")
        self._tasks.spawn(lambda: persistently(lambda: self._store.commit(started)))
        self._tasks.spawn(self._retention.run)
        self._tasks.spawn(self._keep_house)

        await self._stopping.wait()
        self._panes.presence.closing = True
        self._instance.publish(stopped=True)
        await self._listener.stop()
        log.info("stopped")
        return self._instance.leave(self._restart)

    def _stop(self, restart: bool = False) -> None:
        self._restart = restart
        self._stopping.set()

    async def _stop_on_signal(self) -> None:
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            async for _ in signals:
                self._stop()

    async def _keep_house(self) -> None:
        """Mend what someone else removed. Nothing tells a process portably that its files are gone."""
        while not self._stopping.is_set():
            if not self._instance.still_owns_store():
                return self._stop()
            try:
                await self._listener.bind_if_missing()
                self._instance.arrange_revival()
            except (CtgError, OSError) as error:
                log.warning("cannot restore the socket or the watchdog: %s", error)
            await anyio.sleep(_HOUSEKEEPING_SECONDS)
        return None


def run(instance: Instance) -> None:
    config = ConfigFile(instance.home.config_file)
    make_private_directory(instance.home.panes_directory)
    store = Store(os.path.join(instance.home.state_directory, "ctgd.db"))

    async def main() -> None:
        async with anyio.create_task_group() as group:
            status = await Daemon(instance, config, store, Tasks(group)).serve()
            # A stop is a crash at a chosen moment: there is nothing to unwind, and only one way back in.
            os._exit(status)

    try:
        anyio.run(main)
    except* (CtgError, OSError) as failures:
        raise failures.exceptions[0] from None

"""All panes: creating them, finding them, and handing each to its supervisor."""

import os
import secrets
import shutil
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import anyio

from ctgapi.errors import INVALID, NOT_FOUND, REFUSED, STORAGE, CtgError
from ctgapi.home import Home
from ctgapi.v1 import common_pb2
from ctgapi.v1.panes_pb2 import Client, Pane
from ctgapi.v1.workspace_pb2 import Wait
from ctgd.config import ConfigFile
from ctgd.documents import suggestion
from ctgd.keeper import files
from ctgd.panes import lifecycle, processes
from ctgd.panes.caller import Caller, require_program
from ctgd.panes.launchers import Launchers, proof_mode
from ctgd.panes.live import LivePane
from ctgd.panes.plan import PANE_ID, UNLOCKED, PanePlan, Step
from ctgd.panes.presence import Presence, has_died
from ctgd.panes.supervisor import Steward, Supervisor, Surroundings
from ctgd.store.store import Change, Store
from ctgd.tasks import Changes, Tasks
from ctgd.workspace.admission import Admission
from ctgd.workspace.checkout import Checkout
from ctgd.workspace.rules import Claim

_RECONCILE_SECONDS = 1


class Draft(NamedTuple):
    """A pane that is planned but not yet admitted."""

    plan: PanePlan
    live: LivePane
    claim: Claim | None


class Panes:
    def __init__(self, home: Home, store: Store, admission: Admission, config: ConfigFile, tasks: Tasks) -> None:
        self.live: dict[str, LivePane] = {}
        self.presence = Presence()
        self.stewards: dict[int, Steward] = {}
        # `moved` fires at every change of any pane's state.
        self.started, self.ended, self.moved = Changes(), Changes(), Changes()
        # Lets an upper layer fit a plan to the checkout that it runs in.
        self.adapt: Callable[[PanePlan], None] = lambda _: None
        # Tells an upper layer that a command or a worker has the checkout, and is about to start.
        self.before_write: Callable[[Pane], Awaitable[None]]
        # The connected session of a process, and a test that raises if the plan gate keeps a session from writing.
        self.session_of: Callable[[int, Mapping[str, str]], str]
        self.require_open: Callable[[str, Checkout | None], Awaitable[None]]
        self.boot_id = processes.boot_id()
        self._directory, self._store, self._admission = home.panes_directory, store, admission
        self._config, self._tasks = config, tasks
        self._pid_namespace = processes.pid_namespace()
        self._highest_directory = 0
        self._loaded: dict[str, LivePane] = {}
        self._around = Surroundings(
            store,
            admission,
            config,
            Launchers(home.panes_directory, home.log_file),
            self.boot_id,
            self.stewards,
            self._stop_nested,
            self._forget,
            lambda pane: self.before_write(pane),
        )

    async def load(self) -> None:
        """Read every unfinished pane, and clear away what a crash left of unsaved ones."""
        known = {pane_id for (pane_id,) in await self._store.query("SELECT id FROM panes")}
        for name in filter(PANE_ID.fullmatch, set(os.listdir(self._directory)) - known):
            if files.has_started(self.directory_of(name)):
                # It belongs to a store that was replaced, and its keeper may live.
                self._highest_directory = max(self._highest_directory, int(name[1:]))
            else:
                shutil.rmtree(self.directory_of(name))
        rows = await self._store.query("SELECT pane, token FROM panes WHERE ended_unix_seconds IS NULL ORDER BY number")
        for blob, token in rows:
            record = Pane.FromString(blob)
            directory = self.directory_of(record.id)
            live = LivePane(record, token, directory, new=not files.has_started(directory))
            live.client_ids -= {client.id for client in record.clients if has_died(client)}
            live.status = files.Status.load(directory)
            self.live[live.id] = self._loaded[live.id] = live

    async def resume(self) -> None:
        """Take the loaded panes up. Waits a moment for those that ended unseen, so that none is shown as running."""
        self._around.launchers.prepare(proof_mode(self._config.latest.proof))
        for live in self._loaded.values():
            self._supervise(live)
        over = [live for live in self._loaded.values() if live.status and live.status.ended_unix_seconds]
        self._loaded.clear()
        with anyio.move_on_after(_RECONCILE_SECONDS):
            for live in over:
                await live.changed.until(lambda live=live: live.record.output_complete)  # type: ignore[misc]

    def directory_of(self, pane_id: str) -> str:
        return os.path.join(self._directory, pane_id)

    def identify(self, message: common_pb2.Caller) -> Caller:
        process = processes.identify(message.pid) if self._can_see(message) else None
        caller = Caller.decode(message, process, self.pane_of(message))
        if caller.pane and caller.pane.worker_id:
            return caller
        return replace(caller, session=self.session_of(process.pid if process else 0, caller.environment))

    def pane_of(self, caller: common_pb2.Caller) -> Pane | None:
        live = next((live for live in self.live.values() if live.token == caller.pane_token), None)
        if live is None and self._can_see(caller) and self.live:
            live = self._pane_above(caller.pid)
        return live.record if live else None

    def _can_see(self, caller: common_pb2.Caller) -> bool:
        return caller.pid > 0 and caller.pid_namespace == self._pid_namespace

    def _pane_above(self, pid: int) -> LivePane | None:
        keepers = {live.status.keeper.pid: live for live in self.live.values() if live.status}
        for ancestor in processes.ancestors(pid):
            if ancestor in keepers and files.keeper_lives(keepers[ancestor].directory):
                return keepers[ancestor]
        return None

    def reserve(self, change: Change) -> str:
        return f"p{self._store.next_number('pane', change, above=self._highest_directory)}"

    async def of_step(self, step: Step) -> str | None:
        rows = await self._store.query("SELECT id FROM panes WHERE owner = ? AND step = ?", step.owner, step.name)
        return rows[0][0] if rows else None

    async def of_job(self, owner: str, prefix: str) -> list[LivePane]:
        """The live panes of a request's steps whose names begin with the prefix; with none, of all its steps."""
        sql = "SELECT id, step FROM panes WHERE owner = ? AND ended_unix_seconds IS NULL"
        rows = await self._store.query(sql, owner)
        return [self.live[i] for i, step in rows if i in self.live and (not prefix or step.startswith(f"{prefix}/"))]

    def draft(self, plan: PanePlan, change: Change, reserved_id: str = "") -> Draft:
        """Check a plan, give it an id, and add its record to `change`."""
        plan.validate()
        self.adapt(plan)
        # A program in the checkout may be what the present holder is building.
        in_the_making = "/" in plan.argv[0] and plan.checkout and self._admission.describe(plan.checkout)
        if not in_the_making:
            require_program(plan.argv[0], plan.directory, plan.environment)
        record = plan.record(reserved_id or self.reserve(change), self.boot_id)
        live = LivePane(record, secrets.token_hex(16), self.directory_of(record.id), new=True)
        change.execute(
            "INSERT INTO panes (number, id, name, checkout, token, pane, owner, step) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            *(int(record.id[1:]), record.id, record.name, record.checkout, live.token, record.SerializeToString()),
            *(plan.step[:2] if plan.step and plan.step.owner else (None, None)),
        )
        change.event(lifecycle.EVENTS[record.state], record.id, lifecycle.summary(record))
        change.then(lambda: self._supervise(live))
        return Draft(plan, live, plan.claim(record))

    async def admit(self, drafts: Sequence[Draft], change: Change, wait: bool = True) -> None:
        """Save the drafts with their places in the queue, or raise and leave nothing behind."""
        config = self._config.read()
        for draft in drafts:
            await self.require_open(draft.live.record.session_id, draft.plan.caller.checkout)
        try:
            for draft in drafts:
                try:
                    os.mkdir(draft.live.directory, 0o700)
                    for name, text in draft.plan.files.items():
                        Path(draft.live.directory, name).write_bytes(os.fsencode(text))
                    draft.plan.spec(draft.live.record, draft.live.token, config).save(draft.live.directory)
                except OSError as error:
                    message = f"cannot write {draft.live.directory}: {error.strerror}"
                    raise CtgError(STORAGE, message, "free some disk space; nothing was started") from None
            if claims := [draft.claim for draft in drafts if draft.claim]:
                await self._admission.request(claims, change, wait, await self._piped_to(drafts[0].live.record))
            else:
                await self._store.commit(change)
        except CtgError:
            for draft in drafts:
                shutil.rmtree(draft.live.directory, ignore_errors=True)
            raise

    async def _piped_to(self, pane: Pane) -> list[str]:
        """The live panes whose clients are in one pipeline with this pane's."""
        mine = pane.clients[0] if pane.clients else Client()
        others = [
            (live.id, client)
            for live in (self.live.values() if mine.stdin_pipe or mine.stdout_pipe else ())
            for client in live.record.clients
            if (mine.stdin_pipe and client.stdout_pipe) or (mine.stdout_pipe and client.stdin_pipe)
        ]
        if not others:
            return []
        upstream, downstream = await anyio.to_thread.run_sync(processes.pipeline, mine.stdin_pipe, mine.stdout_pipe)
        return [pane_id for pane_id, other in others if other.stdout_pipe in upstream or other.stdin_pipe in downstream]

    def _supervise(self, live: LivePane) -> None:
        self.live[live.id] = live
        self.started.notify()
        live.on_move = self.moved.notify
        self._tasks.spawn(Supervisor(live, self._around).run)
        for client in live.record.clients:
            self.watch_client(live, client)

    def _forget(self, live: LivePane) -> None:
        del self.live[live.id]
        self.ended.notify()

    def watch_client(self, live: LivePane, client: Client) -> None:
        async def watch() -> None:
            async with anyio.create_task_group() as group:

                async def until_ended() -> None:
                    await live.changed.until(lambda: live.record.state == lifecycle.ENDED)
                    group.cancel_scope.cancel()

                group.start_soon(until_ended)
                await self.presence.until_lost(client)
                await self.drop_client(live, client.id)
                group.cancel_scope.cancel()

        self._tasks.spawn(watch)

    async def drop_client(self, live: LivePane, client_id: str) -> None:
        live.client_ids.discard(client_id)
        live.apply_client_loss()
        live.changed.notify()
        await live.update(self._store, partial(_without_client, client_id=client_id))

    async def _stop_nested(self, parent: LivePane) -> None:
        """What a pane ran in the foreground is part of its work, although another keeper has it."""
        if parent.record.access == UNLOCKED:
            return
        nested = [
            live
            for live in self.live.values()
            if live is not parent
            # A worker leaves nothing behind, detached or not.
            if live.record.worker_id == parent.id or (live.record.parent_id == parent.id and live.record.foreground)
        ]
        for live in nested:
            live.ask_stop()
        for live in nested:
            await settled(live)

    def wait_of(self, claim_id: str) -> Wait | None:
        if wait := self._admission.wait_of(claim_id):
            # Nested work keeps a hold too.
            unproven = (live.record for live in self.live.values() if live.record.state == lifecycle.UNPROVEN)
            if stuck := next((pane for pane in unproven if {pane.id, *pane.hold_ids} & set(wait.holder_ids)), None):
                wait.summary += f"; {stuck.id} is unproven and needs `{lifecycle.next_action(stuck)}`"
        return wait

    def view(self, record: Pane) -> Pane:
        """A record with what is true of it just now."""
        live = self.live.get(record.id)
        note = live.trouble if live and live.trouble else record.note
        return lifecycle.copied(record, wait=self.wait_of(record.id), note=note, next=lifecycle.next_action(record))

    async def until_ended(self, pane_id: str) -> Pane:
        if live := self.live.get(pane_id):
            await live.changed.until(lambda: live.record.state == lifecycle.ENDED)
        return live.record if live else await self.get(pane_id)

    async def get(self, pane_id: str) -> Pane:
        if pane_id in self.live:
            return self.live[pane_id].record
        rows = await self._store.query("SELECT pane FROM panes WHERE id = ?", pane_id)
        if not rows:
            raise CtgError(NOT_FOUND, f"there is no pane {pane_id[:60]}", "`ctg ps -a` lists them")
        return Pane.FromString(rows[0][0])

    async def find(self, reference: str, caller: common_pb2.Caller) -> Pane:
        """By id, or by name: in the caller's checkout before others, and live before ended."""
        if PANE_ID.fullmatch(reference):
            return await self.get(reference)
        checkout = self.identify(caller).checkout if caller.directory else None
        rows = await self._store.query(
            "SELECT id, checkout = ?, ended_unix_seconds IS NULL FROM panes WHERE name = ?"
            " ORDER BY 2 DESC, 3 DESC, number DESC LIMIT 10",
            *(os.fsencode(checkout.path) if checkout else b"", reference),
        )
        if not rows:
            names = sorted({live.record.name for live in self.live.values()})[:20]
            advice = f"; {suggestion(reference, names)}" if names else ""
            raise CtgError(NOT_FOUND, f"there is no pane named `{reference[:60]}`{advice}", "`ctg ps -a` lists them")
        rivals = [pane_id for pane_id, here, live in rows if live and here == rows[0][1]]
        if len(rivals) > 1:
            raise CtgError(INVALID, f"several panes are named `{reference}`: {', '.join(rivals)}", "use an id")
        return await self.get(rows[0][0])

    async def find_to_change(self, reference: str, caller: common_pb2.Caller) -> Pane:
        pane, own = await self.find(reference, caller), self.pane_of(caller)
        if own and own.worker_id and (pane.worker_id != own.worker_id or pane.id == own.worker_id):
            raise CtgError(
                REFUSED, f"a worker may not act on {pane.id}, which it did not start", "report the need instead"
            )
        return pane

    def refuse_workers(self, caller: common_pb2.Caller, action: str) -> None:
        if (own := self.pane_of(caller)) and own.worker_id:
            raise CtgError(REFUSED, f"a worker may not {action}", "say in your answer that it is needed")

    async def listing(self, ended_limit: int) -> tuple[list[Pane], bool]:
        """The live panes and the latest ended ones, oldest first, and whether older ones were left out."""
        panes = {live.id: live.record for live in self.live.values()}
        sql = "SELECT id, pane FROM panes WHERE ended_unix_seconds IS NOT NULL ORDER BY number DESC LIMIT ?"
        rows = await self._store.query(sql, ended_limit + 1) if ended_limit else []
        panes |= {pane_id: Pane.FromString(blob) for pane_id, blob in rows[:ended_limit]}
        return sorted(panes.values(), key=lambda pane: int(pane.id[1:])), len(rows) > ended_limit


async def settled(live: LivePane) -> None:
    await live.changed.until(lambda: lifecycle.is_settled(live.record))


def _without_client(pane: Pane, client_id: str) -> Pane:
    return lifecycle.copied(pane, clients=[client for client in pane.clients if client.id != client_id])

"""Running one worker: a pane whose output is read as it comes, and whose result is saved together with its end."""

import contextlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import anyio
from pydantic import BaseModel

from ctgapi.errors import CtgError, wire_text
from ctgapi.v1.panes_pb2 import Pane, PaneKind
from ctgapi.v1.workers_pb2 import Conversation, Worker
from ctgd.agents import changes, outcome
from ctgd.agents.adapter import PRIVATE_FILE, SERVED_TOOLS, Launch
from ctgd.agents.events import Account
from ctgd.agents.plain import ANSWER_FILE
from ctgd.agents.reading import MAX_ANSWER_BYTES, Reading, Transcript
from ctgd.agents.routing import Assignment, adapter_for
from ctgd.config import ConfigFile
from ctgd.git import read
from ctgd.keeper import files
from ctgd.panes import lifecycle
from ctgd.panes.caller import Caller
from ctgd.panes.live import LivePane
from ctgd.panes.plan import READ, WRITE, PanePlan, Step
from ctgd.panes.registry import Panes
from ctgd.store.store import Change, Store
from ctgd.tasks import Changes, Tasks
from ctgd.worker_config import Limits
from ctgd.workspace import baseline
from ctgd.workspace.baseline import Baseline
from ctgd.workspace.checkout import Checkout
from ctgd.workspace.fingerprint import Fingerprints

SLOT = "worker"
_HEAD_FILE, _STOPPED_FOR_FILE = "head", "stopped-for"
# They describe the agent that delegated, and would make a worker take itself for a part of that one.
SESSION_VARIABLES = ("CLAUDECODE", "CODEX_THREAD_ID", "PI_CODING_AGENT", "AI_AGENT")
_ALSO_DROPPED = (
    "CLAUDE_CODE_CHILD_SESSION",
    "CLAUDE_CODE_SESSION_ID",
    "CLAUDE_CODE_MESSAGING_SOCKET",
    "PI_SESSION_FILE",
)


def without_session(caller: Caller) -> Caller:
    dropped = SESSION_VARIABLES + _ALSO_DROPPED
    return replace(
        caller, environment={name: value for name, value in caller.environment.items() if name not in dropped}
    )


def is_agent(caller: Caller) -> bool:
    return any(caller.environment.get(variable) for variable in SESSION_VARIABLES)


@dataclass
class Order:
    step: Step
    name: str
    assignment: Assignment
    checkout: Checkout
    # For a plain command, its whole argv; for an agent, the prompt.
    work: list[str] | str
    resume: Conversation | None = None
    completion: outcome.Completion = "none"
    # Whether a change to the checkout by someone else bears on its answer, or its own is to be reported.
    watch_checkout: bool = True
    paths: Sequence[str] = ()
    # A reader that nothing confines runs as a writer would, alone.
    exclusive: bool = False


class Terms(BaseModel):
    """What the daemon needs to finish a run, besides its pane."""

    is_agent: bool
    writes: bool
    limits: Limits
    completion: outcome.Completion
    watch_checkout: bool
    paths: list[str]
    conversation: str
    resumed: tuple[str, int, float]


@dataclass
class _Run:
    terms: Terms
    reading: Reading
    lock: anyio.Lock = field(default_factory=anyio.Lock)


class Workers:
    def __init__(
        self, panes: Panes, store: Store, fingerprints: Fingerprints, config: ConfigFile, tasks: Tasks
    ) -> None:
        self.changed = Changes()
        self._panes, self._store, self._fingerprints = panes, store, fingerprints
        self._config, self._tasks = config, tasks
        self._runs: dict[str, _Run] = {}

    async def load(self) -> None:
        sql = "SELECT id, terms FROM workers JOIN panes USING (id) WHERE ended_unix_seconds IS NULL"
        for pane_id, terms in await self._store.query(sql):
            self._track(self._panes.live[pane_id], Terms.model_validate_json(terms))

    async def ensure(self, order: Order, get_caller: Callable[[], Caller]) -> str:
        """The pane of this step, started now unless it has been before."""
        if pane_id := await self._panes.of_step(order.step):
            return pane_id
        self._config.read_for_workers()
        change, assignment, caller = Change(), order.assignment, get_caller()
        pane_id = self._panes.reserve(change)
        environment = without_session(caller).environment
        launch = Launch(order.work, "") if isinstance(order.work, list) else None
        if launch is None:
            job = assignment.job(order.checkout.path, environment)
            job.directory, job.prompt = self._panes.directory_of(pane_id), str(order.work)
            job.resume = order.resume.id if order.resume else ""
            launch = adapter_for(assignment.agent).launch(job)
        plan = PanePlan(
            replace(caller, environment=environment | launch.environment),
            launch.argv,
            order.checkout.path,
            order.checkout,
            name=order.name,
            kind=PaneKind.PANE_KIND_WORKER,
            access=WRITE if assignment.writes or order.exclusive else READ,
            confine=assignment.confinement == "kernel",
            timeout_seconds=assignment.limits.max_minutes * 60,
            slot=SLOT,
            lossless=True,
            step=order.step,
            files=launch.files | ({files.STDIN: launch.stdin} if assignment.role else {}),
            agent=assignment.agent,
            tools=[tool for tool in SERVED_TOOLS if assignment.role and tool in assignment.job("", {}).tools],
        )
        resumed = order.resume or Conversation()
        terms = Terms(
            is_agent=assignment.role is not None,
            writes=assignment.writes,
            limits=assignment.limits,
            completion=order.completion,
            watch_checkout=order.watch_checkout,
            paths=list(order.paths),
            conversation=launch.conversation,
            resumed=(resumed.id, resumed.tokens, resumed.cost_usd),
        )
        draft = self._panes.draft(plan, change, pane_id)
        change.execute("INSERT INTO workers VALUES (?, ?, NULL)", pane_id, terms.model_dump_json())
        change.then(lambda: self._track(draft.live, terms))
        await self._panes.admit([draft], change)
        return pane_id

    async def result(self, pane_id: str) -> Worker:
        """Waits for the proof of its end."""
        await self._panes.until_ended(pane_id)
        [(blob,)] = await self._store.query("SELECT result FROM workers WHERE id = ?", pane_id)
        return Worker.FromString(blob)

    def progress(self, pane_id: str) -> Worker | None:
        """None once it has ended."""
        if pane_id not in self._runs:
            return None
        pane, account = self._panes.view(self._panes.live[pane_id].record), self._runs[pane_id].reading.account
        worker = _measured(pane, account)
        name, summary, _ = next(iter(list(account.running_tools.values())), ("", "", False))
        worker.current_tool = _text(f"{name} {summary}".strip())
        worker.activity = pane.wait.summary or pane.note or _text(account.trouble)
        return worker

    @staticmethod
    def transcript(pane: Pane, stderr: bool) -> Callable[[bytes], bytes] | None:
        adapter = adapter_for(pane.agent)
        return Transcript(adapter, stderr) if adapter.streams_events else None

    def _track(self, live: LivePane, terms: Terms) -> None:
        account = Account(earlier_tokens=terms.resumed[1], earlier_cost_usd=terms.resumed[2])
        run = self._runs[live.id] = _Run(terms, Reading(adapter_for(live.record.agent), live.directory, account))
        self._tasks.spawn(lambda: self._monitor(live, run))

    async def _monitor(self, live: LivePane, run: _Run) -> None:
        """Keep the account current, and stop the worker at a limit. Its keeper enforces the hard deadline."""
        reading, limits = run.reading, run.terms.limits
        active_at = anyio.current_time()
        while live.record.state != lifecycle.ENDED:
            changed, offset = live.changed.next(), reading.offset
            live.watch_output()
            if live.record.state != lifecycle.QUEUED:
                async with run.lock:
                    await anyio.to_thread.run_sync(reading.advance)
                live.tell("read", offset=reading.offset)
            self.changed.notify()
            running = live.record.state == lifecycle.RUNNING and not live.stop_asked
            can_idle = running and adapter_for(live.record.agent).streams_events and not reading.account.running_tools
            if reading.offset > offset or not can_idle:
                active_at = anyio.current_time()
            idle_at = active_at + limits.idle_minutes * 60
            reason = outcome.exceeded(reading.account, limits)
            if can_idle and anyio.current_time() >= idle_at:
                reason = reason or f"it was idle for {limits.idle_minutes:g} minutes"
            if running and reason:
                with contextlib.suppress(OSError):
                    _write(live.directory, _STOPPED_FOR_FILE, reason)
                live.ask_stop()
            with anyio.CancelScope(deadline=idle_at if can_idle else float("inf")):
                await changed.wait()
            if not can_idle:
                active_at = anyio.current_time()

    async def before_launch(self, live: LivePane) -> str:
        if self._runs[live.id].terms.watch_checkout and not os.path.exists(os.path.join(live.directory, _HEAD_FILE)):
            # A report is a courtesy. Failing to make one never fails the task.
            with contextlib.suppress(CtgError):
                before, head = await self._look(os.fsdecode(live.record.checkout))
                await anyio.to_thread.run_sync(before.save, live.directory)
                _write(live.directory, _HEAD_FILE, head)
        return ""

    async def _look(self, top: str) -> tuple[Baseline, str]:
        snapshot = await self._fingerprints.take(top)
        return await anyio.to_thread.run_sync(lambda: (Baseline.of(snapshot, top), read.head(top)))

    async def after_end(self, live: LivePane, ended: Pane) -> Change:
        run, directory = self._runs[live.id], live.directory
        async with run.lock:
            await anyio.to_thread.run_sync(run.reading.advance, True)
        account, terms = run.reading.account, run.terms
        worker = _measured(ended, account)
        if terms.watch_checkout and ended.HasField("pid"):
            await self._report_changes(worker, live, terms)
        result = _judge(ended, run, _read(directory, _STOPPED_FOR_FILE) or "")
        if terms.writes and terms.is_agent:
            unchanged = worker.HasField("changes") and not worker.changes.ByteSize()
            result = outcome.of_writer(result, account, changed_anything=not unchanged)
        worker.outcome, worker.cause, worker.reported = result.kind, _text(result.cause), result.reported
        if result.answer or ended.HasField("pid"):
            _write(directory, ANSWER_FILE, result.answer)
            worker.answer_file = os.fsencode(os.path.join(directory, ANSWER_FILE))
        worker.conversation.CopyFrom(_conversation(terms, account, spoke=ended.HasField("pid")))
        if ended.proof.leftovers:
            worker.notes.append(f"ended what it left running: {', '.join(p.command for p in ended.proof.leftovers)}")
        change = Change()
        change.execute("UPDATE workers SET result = ? WHERE id = ?", worker.SerializeToString(), live.id)
        change.then(lambda: self._forget(live))
        return change

    async def _report_changes(self, worker: Worker, live: LivePane, terms: Terms) -> None:
        top, old_head = os.fsdecode(live.record.checkout), _read(live.directory, _HEAD_FILE)
        before = await anyio.to_thread.run_sync(Baseline.load, live.directory)
        if before is None or old_head is None:
            worker.notes.append("no change report: the checkout could not be read at the start")
            return
        try:
            after, head = await self._look(top)
            if terms.writes:
                made = await anyio.to_thread.run_sync(changes.report, top, before, after, (old_head, head), terms.paths)
                worker.changes.CopyFrom(made)
            elif (before.fingerprint, old_head) != (after.fingerprint, head):
                worker.stale = True
                worker.notes.append("checkout changed during task; result may be stale")
        except CtgError as error:
            worker.notes.append(wire_text(f"no change report: {error.message}"))

    def _forget(self, live: LivePane) -> None:
        del self._runs[live.id]
        baseline.discard(live.directory)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(os.path.join(live.directory, PRIVATE_FILE))


def _judge(ended: Pane, run: _Run, stopped_for: str) -> outcome.Outcome:
    reading, terms = run.reading, run.terms
    account = reading.account if adapter_for(ended.agent).streams_events else None
    answer = account.said if account else reading.stdout.decode(errors="surrogateescape")
    if account:
        answer, stopped_for = _text(answer), stopped_for or outcome.exceeded(account, terms.limits)
    result = outcome.of_process(ended, answer, stopped_for) or outcome.of_exit(
        ended.exit_code, answer, reading.stderr_tail.decode(errors="replace"), account
    )
    if result.kind == outcome.SUCCEEDED and not reading.stdout_is_whole:
        return outcome.Outcome(outcome.FAILED, answer, f"it printed more than the {MAX_ANSWER_BYTES >> 20} MiB kept")
    if result.kind == outcome.SUCCEEDED and terms.is_agent:
        return outcome.of_report(answer, terms.completion)
    return result


def _conversation(terms: Terms, account: Account, spoke: bool) -> Conversation:
    """A run that never began leaves the conversation where it found it."""
    earlier_id, tokens, cost = terms.resumed
    own_id = account.conversation or (terms.conversation if spoke else "")
    return Conversation(
        id=wire_text(own_id or earlier_id),
        tokens=tokens + (account.tokens or 0),
        cost_usd=cost + (account.cost_usd or 0),
    )


def _measured(pane: Pane, account: Account) -> Worker:
    return Worker(
        pane_id=pane.id,
        model=_text(account.model),
        turns=account.turns,
        tool_calls=account.tool_calls,
        tokens=account.tokens,
        cost_usd=account.cost_usd,
        started_unix_seconds=pane.started_unix_seconds or None,
        duration_seconds=pane.duration_seconds or None,
    )


def _text(text: str) -> str:
    """JSON can carry half of a surrogate pair, and protobuf cannot."""
    return text.encode(errors="replace").decode()


def _write(directory: str, name: str, text: str) -> None:
    with open(os.path.join(directory, name), "wb") as file:
        file.write(os.fsencode(text))


def _read(directory: str, name: str) -> str | None:
    with contextlib.suppress(FileNotFoundError), open(os.path.join(directory, name), "rb") as file:
        return os.fsdecode(file.read())
    return None

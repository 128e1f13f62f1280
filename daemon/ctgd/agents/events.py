"""What any agent's event stream comes down to, and the running account of it. Pure."""

import re
from dataclasses import dataclass, field

DENIED = re.compile(r"Read-only file system|Permission denied|Operation not permitted|\bE(ACCES|PERM|ROFS)\b")
_SHELLS = ("bash", "Bash", "shell")


@dataclass
class Began:
    conversation: str
    model: str = ""


@dataclass
class TurnBegan:
    # False for one seen on stderr, which may be read after the closing event on stdout.
    in_order: bool = True


@dataclass
class Spent:
    tokens: int
    cost_usd: float | None = None


@dataclass
class Said:
    text: str


@dataclass
class ToolBegan:
    id: str
    name: str
    summary: str = ""
    writes: bool = False


@dataclass
class ToolEnded:
    id: str
    failed: bool = False
    output: str = ""
    # It was not allowed to run, as opposed to running and failing.
    refused: bool = False


@dataclass
class Noted:
    text: str
    # The agent would go on trying, and in vain.
    fatal: bool = False


@dataclass
class Finished:
    """The agent's own verdict. Only its last one counts. Totals, where given, replace the running sums."""

    error: str = ""
    answer: str | None = None
    tokens: int | None = None
    conversation_tokens: int | None = None
    conversation_cost_usd: float | None = None


Event = Began | TurnBegan | Spent | Said | ToolBegan | ToolEnded | Noted | Finished


@dataclass
class Account:
    """Plain data, so that it can be saved beside the offset that it stands for."""

    earlier_tokens: int = 0
    earlier_cost_usd: float = 0
    conversation: str = ""
    model: str = ""
    turns: int = 0
    tool_calls: int = 0
    tokens: int | None = None
    # The count when the latest turn began. A worker is never stopped for the turn that it has finished with.
    tokens_before_turn: int = 0
    cost_usd: float | None = None
    said: str = ""
    running_tools: dict[str, tuple[str, str, bool]] = field(default_factory=dict)  # name, summary, writes by id
    # Writes that were refused, by tool, until that tool works.
    refusals: dict[str, str] = field(default_factory=dict)
    failed_write: str = ""
    trouble: str = ""
    fatal: str = ""
    finished: bool = False
    error: str = ""

    def apply(self, event: Event) -> None:
        match event:
            case Began(conversation, model):
                self.conversation, self.model = conversation or self.conversation, model or self.model
            case TurnBegan(in_order):
                self.turns += 1
                self.tokens_before_turn, self.finished = self.tokens or 0, self.finished and not in_order
            case Spent(tokens, cost):
                self.tokens = (self.tokens or 0) + tokens
                self.cost_usd = self.cost_usd if cost is None else (self.cost_usd or 0) + cost
            case Said(text):
                self.said, self.trouble = text, ""
            case ToolBegan(call, name, summary, writes):
                self.tool_calls += 1
                self.running_tools[call], self.trouble = (name, summary, writes), ""
            case ToolEnded():
                self._end_tool(event)
            case Noted(text, fatal):
                self.trouble, self.fatal = text, self.fatal or (text if fatal else "")
            case Finished():
                self._finish(event)

    def _end_tool(self, event: ToolEnded) -> None:
        name, _, writes = self.running_tools.pop(event.id, ("", "", False))
        # A shell command fails for many reasons, and few of them are a write.
        writes = writes or (name in _SHELLS and (event.refused or bool(DENIED.search(event.output))))
        if writes and event.failed:
            self.failed_write = f"{name}: {event.output.strip()[:300]}"
            if event.refused:
                self.refusals[name] = self.failed_write
        elif not event.failed:
            self.refusals.pop(name, None)

    def _finish(self, event: Finished) -> None:
        self.finished, self.error = True, event.error
        if event.answer is not None:
            self.said = event.answer
        if event.tokens is not None:
            self.tokens = event.tokens
        if event.conversation_tokens is not None:
            self.tokens = max(0, event.conversation_tokens - self.earlier_tokens)
        if event.conversation_cost_usd is not None:
            self.cost_usd = max(0, event.conversation_cost_usd - self.earlier_cost_usd)


def render(event: Event) -> str:
    """An event as lines of a transcript."""
    match event:
        case Said(text):
            return text.strip() + "\n"
        case ToolBegan(_, name, summary):
            return f"> {name} {summary}".rstrip() + "\n"
        case ToolEnded(_, failed, output):
            lines = output.strip().split("\n") if output.strip() else []
            shown = [line[:200] for line in lines[:5]] + ([f"({len(lines) - 5} more lines)"] if len(lines) > 5 else [])
            return "".join(f"  {line}\n" for line in (["failed"] if failed else []) + shown)
        case Noted(text) | Finished(error=text) if text:
            return f"! {text}\n"
    return ""

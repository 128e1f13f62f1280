"""The optional second opinion on a design. It can raise a flag, and has no say in any gate."""

import contextlib
import http.client
import json
import socket
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol
from urllib.parse import urlsplit

import anyio
from pydantic import AliasChoices, BaseModel, Field, ValidationError

from ctgd.config import Config
from ctgd.delivery.forms import Plan
from ctgd.delivery.state import Advice, Binding

MAX_ATTEMPTS, FLAG_PROBABILITY = 3, 0.5
KEY_VARIABLE = "OPENROUTER_API_KEY"
_OPENROUTER, _MODEL = "https://openrouter.ai/api/alpha/decisions", "typesafe/jev-1.13"
_MAX_REQUEST_BYTES, _MAX_REPLY_BYTES = 64_000, 65_536
_SENT = {"goal", "acceptance", "checks", "outputs", "assumptions", "design", "workflow"}
QUESTIONS = {
    "srp": "Does any component have more than one reason to change?",
    "di": "Does any component reach time, storage, the network or a process other than through an injected port?",
    "tests": "Could the scenarios and checks all pass while a requirement is unmet? The checks have not been run.",
}


class Advisor(Protocol):
    def obstacle(self, plan: Plan) -> str:
        """Why it cannot be asked. Then no attempt is spent."""

    async def advise(self, plan: Plan, binding: Binding) -> Advice:
        """It does not raise."""


class _Answer(BaseModel):
    type: Literal["noul"]
    noul: float = Field(ge=0, le=1, strict=True)


class _Answers(BaseModel):
    srp: _Answer
    di: _Answer
    tests: _Answer


class _Usage(BaseModel):
    input: int | None = Field(None, ge=0, lt=1 << 32, validation_alias=AliasChoices("prompt_tokens", "input_tokens"))
    output: int | None = Field(
        None, ge=0, lt=1 << 32, validation_alias=AliasChoices("completion_tokens", "output_tokens")
    )
    cost: float | None = Field(None, ge=0, allow_inf_nan=False)


class _Reply(BaseModel):
    model: str = Field(pattern=r"^typesafe/jev-1\.13")
    answers: _Answers
    usage: _Usage | None = None


@dataclass
class HttpAdvisor:
    url: str
    timeout_seconds: float
    key: str = field(default="", repr=False)

    def _body(self, plan: Plan) -> bytes:
        questions = {name: {"type": "noul", "instructions": text} for name, text in QUESTIONS.items()}
        request = {"model": _MODEL, "state": plan.model_dump(include=_SENT), "questions": questions}
        return json.dumps(request, ensure_ascii=False).encode()

    def obstacle(self, plan: Plan) -> str:
        if self.url == _OPENROUTER and not self.key:
            return f"{KEY_VARIABLE} is not set"
        return f"the plan is over {_MAX_REQUEST_BYTES} bytes" if len(self._body(plan)) > _MAX_REQUEST_BYTES else ""

    async def advise(self, plan: Plan, binding: Binding) -> Advice:
        advice, began = Advice(binding=binding), time.monotonic()
        # No reason quotes the provider, whose words could hold anything.
        try:
            status, body = await self._post(self._body(plan))
            if status != http.client.OK:
                advice.reason = f"it answered with the status {status}"
            elif len(body) > _MAX_REPLY_BYTES:
                advice.reason = f"its reply is over {_MAX_REPLY_BYTES} bytes"
            else:
                reply = _Reply.model_validate_json(body)
                usage = reply.usage or _Usage.model_validate({})
                advice.mode, advice.reason = "shadow", ""
                advice.probabilities = {name: answer.noul for name, answer in reply.answers}
                advice.input_tokens, advice.output_tokens, advice.cost_usd = usage.input, usage.output, usage.cost
        except TimeoutError:
            advice.reason = f"it did not answer within {self.timeout_seconds:g} s"
        except ValidationError:
            advice.reason = "its reply is malformed"
        except (OSError, ValueError, http.client.HTTPException):
            advice.reason = "the connection failed"
        advice.latency_ms = round((time.monotonic() - began) * 1000)
        return advice

    async def _post(self, body: bytes) -> tuple[int, bytes]:
        """http.client follows no redirect and uses no proxy, so the plan and the key go to this one host."""
        url = urlsplit(self.url)
        kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        connection, sockets = kind(url.netloc, timeout=self.timeout_seconds), list[socket.socket]()
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {self.key}"} if self.key else {})

        def exchange() -> tuple[int, bytes]:
            with contextlib.closing(connection):
                connection.request("POST", url.path, body, headers)
                sockets.append(connection.sock)
                with connection.getresponse() as response:
                    return response.status, response.read(_MAX_REPLY_BYTES + 1)

        try:
            with anyio.fail_after(self.timeout_seconds):
                return await anyio.to_thread.run_sync(exchange, abandon_on_cancel=True)
        finally:
            # A reply that trickles in would keep the thread.
            for opened in sockets:
                with contextlib.suppress(OSError):
                    opened.shutdown(socket.SHUT_RDWR)


def configured(config: Config, environment: Mapping[str, str]) -> Advisor | None:
    if config.advisor == "openrouter":
        return HttpAdvisor(_OPENROUTER, config.advisor_timeout_seconds, environment.get(KEY_VARIABLE, "").strip())
    return HttpAdvisor(config.advisor, config.advisor_timeout_seconds) if config.advisor != "off" else None

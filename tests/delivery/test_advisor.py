import contextlib
import http.server
import json
import threading

import pytest

from ctgd.config import Config
from ctgd.delivery import advisor
from ctgd.delivery.forms import Plan
from support.delivery import Driver, plan
from support.world import until


def reply(tests=0.1, **fields):
    answers = {name: {"type": "noul", "noul": p} for name, p in {"srp": 0.1, "di": 0.49, "tests": tests}.items()}
    return json.dumps({"model": "typesafe/jev-1.13-0901", "answers": answers} | fields).encode()


class Broker(http.server.ThreadingHTTPServer):
    """With no body, it never answers."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.status, self.body, self.requests, self.closing = 200, reply(), [], threading.Event()
        self.setting = f'advisor = "http://127.0.0.1:{self.server_port}/jev"\n'


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append((self.headers, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
        if self.server.body is None:
            self.server.closing.wait()
            return
        with contextlib.suppress(OSError):
            self.send_response(self.server.status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(self.server.body)

    def log_message(self, *_):
        pass


@pytest.fixture
def broker():
    with Broker() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.closing.set()
        server.shutdown()


def test_it_is_asked_only_when_on_and_valid_and_three_times_at_most(own_world, broker):
    driver = Driver(own_world)
    own_world.env["OPENROUTER_API_KEY"] = "dummy"
    driver.act("new", plan()), driver.act("validate")
    assert driver.act("inspect").advice.mode == "disabled"
    own_world.configure(broker.setting)
    driver.revise({"design": {"ports": None}}), driver.act("validate")
    assert ("open finding" in driver.refused("plan", "inspect"), broker.requests) == (True, [])

    broker.body = reply(0.5, usage={"prompt_tokens": 7, "cost": 0.25})
    driver.revise({"design": {"ports": []}}), driver.act("validate")
    assert "tests (50%)" in own_world.ctg("plan", "inspect").stdout
    again = driver.act("inspect").advice
    assert ([a.category for a in again.answers if a.flagged], again.input_tokens, again.cost_usd) == (
        ["tests"],
        7,
        0.25,
    )
    ((headers, sent),) = broker.requests
    assert "Authorization" not in headers
    assert sent["state"].keys() == {"goal", "acceptance", "checks", "outputs", "assumptions", "design", "workflow"}
    assert not driver.approve().view().locked

    modes = []
    for number in range(3):
        driver.revise({"goal": f"Goal {number}"}), driver.act("validate")
        modes.append(driver.act("inspect").advice.mode)
    assert (modes, len(broker.requests)) == (["shadow", "shadow", "limit"], 3)


def test_a_bad_reply_is_named_and_changes_no_gate(own_world, broker):
    own_world.configure(broker.setting + "advisor_timeout_seconds = 1")
    driver = Driver(own_world)
    for broker.status, broker.body, reason in [
        (200, None, "it did not answer within 1 s"),
        (200, b"provider secret", "its reply is malformed"),
        (200, reply(1.5), "its reply is malformed"),
        (200, reply(model="another"), "its reply is malformed"),
        (200, reply() + b" " * 70_000, "its reply is over 65536 bytes"),
        (307, b"", "it answered with the status 307"),
    ]:
        broker.requests.clear()
        driver.act("new", plan()), driver.act("validate")
        advice = driver.act("inspect").advice
        assert (advice.mode, advice.reason) == ("unavailable", reason)
        assert (driver.approve().view().locked, len(broker.requests)) == (False, 1)
        driver.act("abandon")


def test_an_attempt_that_a_crash_cuts_short_is_not_repeated(own_world, broker):
    own_world.configure(broker.setting)
    driver, broker.body = Driver(own_world), None
    driver.act("new", plan()), driver.act("validate")
    inspecting = own_world.spawn("plan", "inspect")
    until(lambda: broker.requests)
    own_world.kill_daemon()
    assert b"it has not answered" in inspecting.communicate()[0]
    assert len(broker.requests) == 1


def test_nothing_is_sent_without_a_key_or_beyond_the_limit():
    large = Plan.model_validate(plan(checks=[plan()["checks"][0] | {"argv": ["x" * 70_000]}]))
    assert "is not set" in advisor.configured(Config(advisor="OpenRouter"), {}).obstacle(large)
    assert "over 64000" in advisor.configured(Config(advisor="openrouter"), {advisor.KEY_VARIABLE: "x"}).obstacle(large)
    with pytest.raises(ValueError, match="must be"):
        Config(advisor="http://example.invalid/jev")

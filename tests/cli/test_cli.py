import json
import subprocess
import sys
from pathlib import Path

import pytest

from ctg.cli.main import COMMANDS
from ctgapi.errors import INVALID, CtgError
from support.world import TERMINAL, UNLOCKED, write


def everything(world):
    return world.client.panes(ended_limit=1000), world.client.claims(), sorted((world.home.state / "panes").iterdir())


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["run", "--", "no-such-program"], 127, "program not found: no-such-program"),
        (["run", "-d", "--", "echo hello"], 127, "sh -c"),
        (["run", "--", "./a.txt"], 126, "is not executable"),
        (["run"], 2, "missing argument"),
        (["run", "--access", "all", "--", "true"], 2, "--access"),
        (["run", "--timeout", "nan", "--", "true"], 2, "timeout"),
        (["run", "--name", "p7", "--", "true"], 2, "cannot be a pane's name"),
        (["run", "--", "echo", *["x" * 100_000] * 11], 2, "larger than 1 MiB"),
        (["check"], 2, "ctg init"),
        (["check", "--", "no-such-program"], 2, "program not found"),
        (["check", "unit", "--", "true"], 2, "one or the other"),
        (["show", "p999999"], 2, "there is no pane p999999"),
        (["stop", "nobody"], 2, "no pane named `nobody`"),
        (["schema", "confg"], 2, "did you mean `config`?"),
        (["statsu"], 2, "did you mean `status`?"),
    ],
)
def test_bad_input_gets_its_cause_and_a_hint_and_changes_nothing(world, arguments, status, cause):
    before = everything(world)
    done = world.ctg("--json", *arguments, status=status)
    assert cause in done.stderr
    assert done.stderr.startswith("error: ")
    assert done.stderr.splitlines()[-1].startswith("hint: ")
    assert json.loads(done.stdout)["error"]["kind"]
    assert everything(world) == before


def test_an_unknown_check_among_several_starts_none(world):
    write(world.repo, {".ctg.toml": '[checks.unit]\nargv = ["true"]\n[checks.gone]\nargv = ["no-such-program"]'})
    before = everything(world)
    assert "did you mean `unit`?" in world.ctg("check", "unit", "uint", status=2).stderr
    world.ctg("check", status=2)
    assert everything(world) == before


@pytest.mark.parametrize(
    ("argv", "cause"), [(["echo", "x" * (5 << 20)], "4 MiB"), (["echo", "x" * 200_000], "128 KiB"), (["a\0"], "NUL")]
)
def test_an_oversized_or_impossible_request_is_refused(world, argv, cause):
    with pytest.raises(CtgError, match=cause) as refusal:
        world.client.start(argv)
    assert refusal.value.kind == INVALID


def test_a_missing_directory_is_refused(world):
    with pytest.raises(CtgError, match="no such directory"):
        world.client_in(world.scratch / "absent").start(["true"])
    done = world.shell("mkdir gone; cd gone; rmdir ../gone; ctg run -- true")
    assert (done.returncode, "no longer exists" in done.stderr) == (2, True)


def test_a_directory_removed_during_the_wait_fails_the_start(world):
    (world.repo / "sub").mkdir()
    _, gate = world.hold()
    queued = world.start("true", world.client_in(world.repo / "sub"))
    (world.repo / "sub").rmdir()
    gate.open()
    assert "cannot enter" in world.ctg("wait", queued.id, status=125).stderr


def test_a_missing_interpreter_is_reported_even_when_detached(world):
    write(world.repo, {"script": "#!/no/such/shell\n"})
    (world.repo / "script").chmod(0o755)
    assert "interpreter" in world.ctg("run", "-d", "--", "./script", status=127).stderr


def test_terminal_commands_explain_a_pane_that_has_none(world):
    piped, ended = world.start("sleep 999"), world.finish("true", terminal=TERMINAL, access=UNLOCKED)
    assert "has pipes" in world.ctg("send", piped.id, "x", status=1).stderr
    assert "has pipes" in world.ctg("logs", piped.id, "--screen", status=1).stderr
    assert "no longer running" in world.ctg("send", ended.id, "x", status=1).stderr
    assert "needs a terminal" in world.ctg("attach", piped.id, status=2).stderr


def test_json_has_the_fixed_fields(world):
    pane = world.start("sleep 999", name="server")
    (listed,) = world.json("ps")["panes"]
    fixed = {"id": pane.id, "name": "server", "state": "running", "access": "write", "exitCode": None}
    assert listed.items() >= (fixed | {"pid": pane.pid, "keeperPid": pane.keeper_pid}).items()
    assert listed["proof"]["method"] is None
    stopped = world.json("stop", "server")
    assert (stopped["state"], stopped["exitCode"], stopped["proof"]["method"]) == ("ended", 143, "reaped")


def test_help_and_version_do_not_load_grpc_and_ps_loads_only_what_it_needs(world):
    def loaded(*arguments):
        argv = [sys.executable, "-X", "importtime", "-m", "ctg", *arguments]
        lines = subprocess.run(argv, env=world.env, capture_output=True, text=True, check=True).stderr.splitlines()
        return {line.rpartition("|")[2].strip() for line in lines}

    world.client.daemon()
    assert "grpc" not in loaded("--help") | loaded("--version")
    needed = loaded("ps")
    assert "grpc" in needed
    assert not needed & {"pydantic", "psutil", "anyio", "rich", "pyghostty", "ctgd", "ctg.cli.relay"}


def test_the_shell_completes_commands_and_panes(world):
    def complete(line):
        words = {"_CTG_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return [row.split(",")[1] for row in world.ctg(env=words).stdout.split()]

    world.start("sleep 999", name="webserver")
    assert complete("ctg ") == list(COMMANDS)
    assert complete("ctg stop webs") == ["webserver"]
    assert "_CTG_COMPLETE" in world.ctg("completion", "zsh").stdout


def test_doctor_and_schema_describe_this_machine_and_its_files(world):
    findings = {finding["name"]: finding for finding in world.json("doctor")["findings"]}
    assert (findings["proof"]["health"], findings["project"]["hint"]) == ("ok", "run `ctg init`")
    assert "max_checks" in world.json("schema", "config")["properties"]
    assert "copy" in world.json("schema", "project")["$defs"]["CheckDefinition"]["properties"]


def test_the_python_example_runs(world):
    example = Path(__file__).parents[2] / "docs/examples/python_client.py"
    assert "passed on" in world.shell(f"python {example}").stdout

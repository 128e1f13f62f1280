"""A check in a worktree tests that worktree's code."""

import subprocess
import sys

import pytest

from support.isolated import change, commit, leftovers, place, sh, states, submit, with_suite
from support.world import git, write

GOOD = "import shop; assert shop.OK"
FINDER = """
import importlib.util, sys
class Finder:
    def find_spec(name, path=None, target=None):
        if name == "shop":
            return importlib.util.spec_from_file_location(name, {origin!r})
sys.meta_path.append(Finder)
"""


@pytest.fixture
def venv(world, request):
    """An active virtualenv with the main checkout installed editable, in one of the two ways that installers use."""
    style, where = getattr(request, "param", ("path", "outside"))
    with_suite(world, **{"src/shop/__init__.py": "OK = True\n", ".gitignore": ".venv\n__pycache__\n"})
    venv = world.repo / ".venv" if where == "inside" else world.scratch / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (packages,) = venv.glob("lib/*/site-packages")
    finder = FINDER.format(origin=f"{world.repo}/src/shop/__init__.py")
    write(
        packages,
        {"shop.pth": f"{world.repo}/src" if style == "path" else "import finder", "finder.py": finder, "tool.py": ""},
    )
    write(venv, {"bin/runner": f"#!{venv}/bin/python\nimport tool\n{GOOD}\n"})
    (venv / "bin/runner").chmod(0o755)
    world.env.update(VIRTUAL_ENV=str(venv), PATH=f"{venv}/bin:{world.env['PATH']}")
    assert world.shell("runner", cwd="/").returncode == 0
    return venv


@pytest.mark.parametrize(
    "venv", [("path", "outside"), ("path", "inside"), ("finder", "inside")], indirect=True, ids=str
)
def test_an_editable_install_of_the_main_checkout_gives_no_false_green(world, venv):
    checks = [
        sh("runner"),
        {"command": f"{venv}/bin/runner"},
        sh(f"PYTHONPATH=. python -c '{GOOD}'"),
        sh(f"python -I -c '{GOOD}'"),
    ]
    scripts = {"harmless": "touch x", "breaks": "echo OK = False > src/shop/__init__.py", "deletes": "rm -r src"}
    request = submit(world, *(change(name, script) | {"checks": checks} for name, script in scripts.items()))
    assert [[entry.passed for entry in task.evidence] for task in request.tasks] == [
        [True] * 4,
        [False] * 4,
        [False] * 4,
    ]


def test_an_editable_install_outside_any_virtualenv_is_overridden_too(world):
    with_suite(world, **{"src/shop/__init__.py": "OK = True\n"})
    python = f"{sys.base_prefix}/bin/python3"
    world.env["PYTHONUSERBASE"] = str(world.scratch / "user")
    write(world.shell(f"{python} -m site --user-site").stdout.strip(), {"shop.pth": f"{world.repo}/src"})
    check = {"command": python, "args": ["-c", GOOD]}
    request = submit(
        world, change("fine", check=check), change("breaks", "echo OK = False > src/shop/__init__.py", check=check)
    )
    assert states(request) == ["ready_to_integrate", "needs_attention"]


def test_setup_never_touches_the_callers_virtualenv(world, venv):
    install = "import os, sysconfig\nfor place in sysconfig.get_path('purelib'), os.environ['VIRTUAL_ENV']:\n"
    install += "    open(place + '/new.py', 'w')"
    commit(world.repo, {"install.py": install})
    with_suite(world, 'setup = ["python", "install.py"]')
    before = sorted(path for path in venv.rglob("*") if "__pycache__" not in path.parts)
    assert states(submit(world, change("one", check=sh("python -c 'import new'")))) == ["ready_to_integrate"]
    assert sorted(path for path in venv.rglob("*") if "__pycache__" not in path.parts) == before


def test_paths_into_the_main_checkout_are_mapped(world):
    with_suite(world).env.update(LIBS=f"/usr/lib:{world.repo}/lib", NEAR=f"{world.repo}-other")
    (task,) = submit(world, change("one", 'touch x; echo "$LIBS $NEAR $PWD"')).tasks
    assert task.answer == f"/usr/lib:{place(task)}/lib {world.repo}-other {place(task)}\n"


def test_a_worktree_gets_the_listed_ignored_files_and_runs_setup(world):
    files = {".gitignore": ".env\nother\nbuilt\n", ".worktreeinclude": ".env\ndraft\n"}
    with_suite(world, 'setup = ["sh", "-c", "cp .env built; touch unignored"]', **files)
    write(world.repo, {".env": "KEY=1", "other": "x", "draft": "untracked, but not ignored"})
    (task,) = submit(world, change("one")).tasks
    assert {".env", "built"} == {".env", "built", "other", "draft"} & {path.name for path in place(task).iterdir()}
    assert git(world.repo, "diff", "--name-only", task.base, task.candidate.commit) == "one"
    world.ctg("land", "job")
    assert not leftovers(world.repo)


def test_a_failed_setup_fails_the_task_and_can_be_retried(world):
    with_suite(world, f'setup = ["sh", "-c", "echo no network >&2; test -e {world.scratch}/online"]')
    assert "\n  no network" in submit(world, change("one")).note
    (world.scratch / "online").touch()
    world.ctg("request", "resume", "job")


def test_a_missing_required_filter_is_named_and_the_creation_rolled_back(world):
    with_suite(world, **{".gitattributes": "*.txt filter=lfs\n"})
    git(world.repo, "config", "filter.lfs.smudge", "git-lfs-absent smudge")
    git(world.repo, "config", "filter.lfs.clean", "cat")
    git(world.repo, "config", "filter.lfs.required", "true")
    request = submit(world, change("one"))
    assert "git-lfs-absent" in request.tasks[0].cause
    assert (leftovers(world.repo), list(request.worktrees)) == ([], [])


def test_a_check_sees_what_setup_builds_from_the_candidate(world):
    with_suite(world, 'setup = ["cp", "in", "out"]', **{"in": "good", ".gitignore": "out\n"})
    assert states(submit(world, change("one", "echo bad > in", check=sh("grep -q good out")))) == ["needs_attention"]


def test_a_pass_that_may_rest_on_a_workers_ignored_file_is_not_reused(world):
    with_suite(world, **{".gitignore": "crutch\n"})
    needs_it = sh("test -e crutch")
    submit(world, change("one", "touch one crutch", check=needs_it), finalChecks=[needs_it])
    assert "failed" in world.ctg("land", "job", status=1).stderr


def test_an_install_of_the_primary_checkout_is_overridden_from_a_linked_one_too(world, venv):
    git(world.repo, "worktree", "add", "-q", "-b", "feature", world.scratch / "feature")
    world.client = world.client_in(world.scratch / "feature")
    request = submit(world, change("breaks", "echo OK = False > src/shop/__init__.py", check=sh("runner")))
    assert states(request) == ["needs_attention"]


@pytest.mark.parametrize("venv", [("path", "inside")], indirect=True, ids=str)
def test_an_included_virtualenv_runs_the_worktrees_code(world, venv):
    commit(world.repo, {".worktreeinclude": ".venv\n"})
    check = sh("PYTHONPATH=. .venv/bin/runner")
    request = submit(
        world, change("fine", check=check), change("bad", "echo OK = 0 > src/shop/__init__.py", check=check)
    )
    assert states(request) == ["ready_to_integrate", "needs_attention"]

"""Building isolated requests, and seeing them through."""

import json
from pathlib import Path

from ctgapi.v1.requests_pb2 import Action, RequestStatus
from ctgd.delegation.isolated.tables import state_name
from support.world import git, write

# It passes unless a file says `broken`, or both `left` and `right` exist.
SUITE = "#!/bin/sh\n! git grep -q broken -- '*.txt' && ! { [ -e left ] && [ -e right ]; }\n"
PASSES = {"command": "true"}


def sh(script, *arguments):
    return {"command": "sh", "args": ["-c", script, *arguments]}


def change(name, script=None, check=PASSES, **fields):
    return {"id": name, "kind": "changeset", "run": sh(script or f"echo {name} > {name}"), "checks": [check], **fields}


def commit(repo, files, message="Change"):
    write(repo, files)
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", message)
    return git(repo, "rev-parse", "HEAD")


def with_suite(world, settings="", **files):
    commit(
        world.repo,
        {"suite": SUITE, ".ctg.toml": f'suite = "all"\n{settings}\n[checks.all]\nargv = ["sh", "suite"]\n', **files},
    )
    return world


def document(*tasks, id="job", **fields):
    return {"mode": "isolated", "id": id, "goal": "Do the job.", "tasks": list(tasks), **fields}


def submit(world, *tasks, **fields):
    return world.delegate(document(*tasks, **fields))


def act(world, verb, task="", id="job", **fields):
    world.client.act(id, Action.Value(f"ACTION_{verb.upper()}"), task=task, **fields)
    return world.client.wait_request(id)


def status(request):
    return RequestStatus.Name(request.status).removeprefix("REQUEST_STATUS_").lower()


def states(request):
    return [state_name(task) for task in request.tasks]


def stage_of(request):
    return state_name(request.generations[-1])


def place(holder):
    return Path(holder.worktree.decode())


def head(world):
    return git(world.repo, "rev-parse", "HEAD")


def desk(repo):
    """Every byte of a checkout, with its index and HEAD."""
    own = [repo / ".git" / name for name in ("index", "HEAD", "refs/heads/trunk")]
    files = (path for path in repo.rglob("*") if ".git" not in path.relative_to(repo).parts and path.is_file())
    return {path: path.read_bytes() for path in (*own, *files)}


def leftovers(repo):
    """Worktrees and branches besides the checkout's own."""
    return git(repo, "worktree", "list").splitlines()[1:] + git(repo, "branch", "--list", "ctg-*").split()


def request_file(world, *tasks, **fields):
    write(world.scratch, {"request.json": json.dumps(document(*tasks, **fields))})
    return str(world.scratch / "request.json")

import os
import shutil
import subprocess
import threading

import pytest

from ctgd.git.environment import REPOSITORY_LOCAL
from ctgd.workspace import globs
from ctgd.workspace.fingerprint import Snapshot, scan
from support.world import git, make_repository, until, write

ODD_NAMES = ["with space", "caf\u00e9", "new\nline", "-dash", ":(glob)*", os.fsdecode(b"bad\xff")]


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    files = {"a.txt": "one\n", ".gitignore": "ignored\n", "node_modules/kept.js": "1", **dict.fromkeys(ODD_NAMES, "1")}
    repo = make_repository(tmp_path / "repo", files)
    library = make_repository(tmp_path / "library", {"lib.py": "1"})
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library), "module")
    make_repository(repo / "nested", {"inner.py": "1"})
    write(repo, {"module/lib.py": "already dirty"})
    (repo / "link").symlink_to("a.txt")
    return repo


def settled(repo):
    return until(lambda: (snapshot := scan(str(repo), Snapshot())).settled and snapshot)


def same_size_and_mtime(repo):
    before = (repo / "a.txt").stat()
    write(repo, {"a.txt": "two\n"})
    os.utime(repo / "a.txt", ns=(before.st_atime_ns, before.st_mtime_ns))


def hidden_by(flag):
    return lambda repo: (git(repo, "update-index", flag, "a.txt"), write(repo, {"a.txt": "two\n"}))


EDITS = {
    "same size and mtime": same_size_and_mtime,
    "assume-unchanged": hidden_by("--assume-unchanged"),
    "skip-worktree": hidden_by("--skip-worktree"),
    "dirty submodule": lambda repo: write(repo, {"module/lib.py": "dirtier still"}),
    "nested repository": lambda repo: write(repo, {"nested/new.py": ""}),
    "line ends": lambda repo: write(repo, {"a.txt": "one\r\n"}),
    "untracked": lambda repo: write(repo, {"deep/new": ""}),
    "deleted": lambda repo: (repo / "a.txt").unlink(),
    "renamed": lambda repo: (repo / "a.txt").rename(repo / "b.txt"),
    "executable": lambda repo: (repo / "a.txt").chmod(0o755),
    "link target": lambda repo: ((repo / "link").unlink(), (repo / "link").symlink_to("elsewhere")),
    "link to file": lambda repo: ((repo / "link").unlink(), write(repo, {"link": "a.txt"})),
    "file to fifo": lambda repo: ((repo / "a.txt").unlink(), os.mkfifo(repo / "a.txt")),
    "tracked cache": lambda repo: write(repo, {"node_modules/kept.js": "2"}),
    **{ascii(name): lambda repo, name=name: write(repo, {name: "2"}) for name in ODD_NAMES},
}
NO_EDITS = {
    "ignored": lambda repo: write(repo, {"ignored": "x"}),
    "caches": lambda repo: write(repo, {"x/__pycache__/a.pyc": "", ".coverage": "", "nested/.venv/a": ""}),
    "touched": lambda repo: (repo / "a.txt").touch(),
    "staged and committed": lambda repo: (git(repo, "add", "link"), git(repo, "commit", "-qm", "More")),
    "linked worktree": lambda repo: git(repo, "worktree", "add", "-q", "trees/one"),
    "empty directory": lambda repo: (repo / "empty").mkdir(),
}


@pytest.mark.parametrize("edit", EDITS)
def test_it_sees(repo, edit):
    before = settled(repo)
    EDITS[edit](repo)
    after = scan(str(repo), before)
    assert after.fingerprint != before.fingerprint
    assert after.fingerprint == scan(str(repo), Snapshot()).fingerprint


@pytest.mark.parametrize("edit", NO_EDITS)
def test_it_leaves_out(repo, edit):
    before = settled(repo)
    NO_EDITS[edit](repo)
    assert scan(str(repo), before).fingerprint == before.fingerprint


def test_rapid_rewrites_of_equal_size_are_never_served_from_the_cache(tmp_path):
    snapshot, seen = Snapshot(), set()
    for number in range(300):
        write(tmp_path, {"file": f"{number:03}"})
        snapshot = scan(str(tmp_path), snapshot)
        seen.add(snapshot.fingerprint)
    assert len(seen) == 300


def test_it_depends_on_neither_the_place_nor_git(tmp_path):
    repo = make_repository(tmp_path / "repo", {"a/b.txt": "1", "c": "2"})
    shutil.copytree(repo, tmp_path / "plain", ignore=shutil.ignore_patterns(".git"))
    assert scan(str(repo), Snapshot()).fingerprint == scan(str(tmp_path / "plain"), Snapshot()).fingerprint


def test_it_writes_nothing_in_the_git_directory(repo):
    def state():
        return {path: path.stat().st_ctime_ns for path in (repo / ".git").rglob("*")}

    (repo / "a.txt").touch()
    before = state()
    scan(str(repo), Snapshot())
    assert state() == before


def test_polling_never_fails_a_commit(world):
    done, polls = threading.Event(), []

    def poll():
        while not done.is_set():
            polls.append(world.client.status().fingerprint)

    world.client.daemon()
    poller = threading.Thread(target=poll)
    poller.start()
    commits = world.shell("set -e; for n in $(seq 200); do echo $n > a.txt; git commit -qam $n; done")
    done.set()
    poller.join()
    assert commits.returncode == 0, commits.stderr
    assert len(set(polls)) > 1


def test_the_repository_variables_are_gits_own():
    listed = set(subprocess.check_output(["git", "rev-parse", "--local-env-vars"], text=True).split())
    assert listed - REPOSITORY_LOCAL == {"GIT_CONFIG_PARAMETERS", "GIT_CONFIG_COUNT"}


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("src/gen/**", "src/gen/a/b.py", True),
        ("src/gen/**", "src/general.py", False),
        ("*.py", "src/a.py", False),
        ("**/*.py", "a.py", True),
        ("./src/", "src/a.py", True),
        ("a/**/z", "a/b/c/z", True),
    ],
)
def test_globs(pattern, path, expected):
    assert globs.matches(path, [pattern]) is expected

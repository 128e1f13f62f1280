import json
import os

from ctgapi.v1.common_pb2 import Freshness
from support.isolated import commit
from support.world import RUNNING, git, make_repository, write


def define(world, script, top="", own=""):
    write(world.repo, {".ctg.toml": f"{top}\n[checks.slow]\nargv = {json.dumps(['sh', '-c', script])}\n{own}"})


def freshness(world):
    return world.client.status().checks[0].freshness


def test_a_write_goes_through_and_the_result_belongs_to_the_snapshot(world):
    gate = world.gate()
    define(world, f"{gate.wait}; grep -q dirty a.txt")
    write(world.repo, {"a.txt": "dirty\n"})
    snapshot = world.client.fingerprint().fingerprint
    (check,) = world.client.start_checks(copy=True)
    world.reaches(check.id, RUNNING)
    world.ctg("run", "--no-wait", "--", "sh", "-c", "echo later > a.txt")
    gate.open()
    world.client.wait(check.id)
    result = world.client.check_result(check.id)
    assert (result.passed, result.fingerprint, freshness(world)) == (True, snapshot, Freshness.FRESHNESS_STALE)
    write(world.repo, {"a.txt": "dirty\n"})
    assert freshness(world) == Freshness.FRESHNESS_FRESH


def test_the_copy_is_reused_and_follows_every_kind_of_change(world):
    library = make_repository(world.scratch / "library", {"lib.py": "1"})
    git(world.repo, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library), "module")
    commit(world.repo, {".gitignore": "secret\n", "dir/file": "x", "keep": "x"})
    listing = "git rev-parse HEAD; git ls-files; ls -R | grep -v secret; cat a.txt module/lib.py; test -x keep; echo $?"
    define(world, f"pwd >&2; {listing}", own="copy = true")
    edits = [
        "touch secret untracked; ln -s a.txt link; echo edited > module/lib.py",
        "rm -r dir untracked; echo file > dir; chmod +x keep; git init -q nested; touch nested/n",
        "rm dir link; mkdir link; touch link/inner; echo two > a.txt; git commit -qam Later; touch new; git add new",
    ]
    places = set()
    for edit in edits:
        assert world.shell(edit).returncode == 0
        done = world.ctg("check")
        places.add(done.stderr.splitlines()[-1])
        assert done.stdout.rpartition("slow passed")[0] == world.shell(listing).stdout
        assert freshness(world) == Freshness.FRESHNESS_FRESH
    (place,) = places
    assert place != str(world.repo)
    assert not os.path.exists(f"{place}/secret")


def test_setup_runs_again_only_when_the_source_has_changed(world):
    runs = world.scratch / "runs"
    write(world.repo, {".gitignore": "built\n.env\n", ".worktreeinclude": ".env\n", ".env": "old"})
    define(world, "cmp a.txt built && cat .env", top=f'setup = ["sh", "-c", "cp a.txt built; echo >> {runs}"]')
    for content, count in (("1", 1), ("1", 1), ("2", 2)):
        write(world.repo, {"a.txt": content, ".env": f"env{count}{content}"})
        assert world.ctg("check", "--copy").stdout.startswith(f"env{count}{content}")
        assert len(runs.read_text()) == count


def test_overlapping_checks_each_see_their_own_snapshot(world):
    gate, checks = world.gate(), []
    for content in "12":
        write(world.repo, {"a.txt": content})
        checks += world.client.start_checks(argv=["sh", "-c", f"{gate.wait}; cat a.txt"], copy=True)
    gate.open()
    assert [world.client.logs(world.client.wait(check.id).id) for check in checks] == [b"1", b"2"]


def test_a_check_that_edits_its_copy_fails_and_leaves_the_checkout_alone(world):
    assert world.client.check(argv=["sh", "-c", "echo x > a.txt"], copy=True)[0].changed_paths == [b"a.txt"]
    assert (world.repo / "a.txt").read_text() == "one\n"
    assert world.client.check(argv=["grep", "-q", "one", "a.txt"], copy=True)[0].passed


def test_a_copy_needs_a_commit(world):
    write(plain := world.scratch / "plain", {"file": ""})
    assert "first commit" in world.ctg("check", "--copy", "--", "true", cwd=plain, status=1).stderr


def test_an_included_file_that_is_deleted_leaves_the_copy(world):
    define(world, "test -e secret", own="copy = true")
    write(world.repo, {".gitignore": "secret", ".worktreeinclude": "secret", "secret": "x"})
    assert world.client.check()[0].passed
    (world.repo / "secret").unlink()
    assert not world.client.check()[0].passed

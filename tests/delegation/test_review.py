import json
from pathlib import Path

import pytest

from ctgapi.errors import CtgError
from ctgapi.v1.requests_pb2 import Verdict
from ctgd.delegation.review.target import group
from support.world import git, make_repository, until, write

SHIP, DO_NOT_SHIP = Verdict.VERDICT_SHIP, Verdict.VERDICT_DO_NOT_SHIP


@pytest.fixture
def reviewer(world):
    """Sets what the reviewer does, and returns a way to read the prompts that it has had."""
    prompts = Path(world.env["HOME"], world.scratch.name)
    prompts.mkdir()

    def behave(script="echo PASS"):
        world.install("script-agent", f"prompt={prompts}/$CTG_PANE; cat > $prompt; {script}")
        return lambda: [path.read_text() for path in sorted(prompts.iterdir(), key=lambda path: int(path.name[1:]))]

    return behave


def review(world, *words, client=None):
    return world.client.wait_request((client or world.client).start_review(words).id).review


def commit(repo, files):
    write(repo, files)
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "Change")
    return git(repo, "rev-parse", "HEAD")


def test_uncommitted_work_is_reviewed_whole_and_the_repository_is_untouched(world, reviewer):
    prompts = reviewer()
    git(world.repo, "update-index", "--assume-unchanged", "a.txt")
    write(
        world.repo,
        {"a.txt": "hidden\n", "-new file": "untracked\n", "__pycache__/x": "cache\n", "../brief": "Add a file."},
    )
    before = {path: path.read_bytes() for path in (world.repo / ".git").rglob("*") if path.is_file()}
    assert world.ctg("review", "--request-file", "../brief", "error", "paths").stdout.endswith("Ship\n")
    (prompt,) = prompts()
    assert all(text in prompt for text in ("+hidden", "+untracked", "this: error paths", "Add a file."))
    assert "+cache" not in prompt
    assert {path: path.read_bytes() for path in (world.repo / ".git").rglob("*") if path.is_file()} == before


def test_each_kind_of_target_gives_its_own_change(world, reviewer):
    prompts = reviewer()
    git(world.repo, "switch", "-qc", "feature")
    first = commit(world.repo, {"f1": "first\n"})
    commit(world.repo, {"f2": "second\n"})
    git(world.repo, "switch", "-q", "trunk")
    commit(world.repo, {"t": "ontrunk\n"})
    cases = {
        "feature": {"+first", "+second"},
        first[:8]: {"+first"},
        f"{first}..feature": {"+second"},
        "HEAD~1": {"+one"},
    }
    for target, added in cases.items():
        assert review(world, target).verdict == SHIP
        assert {line for line in prompts()[-1].splitlines() if line[:1] == "+" != line[1:2]} == added


def test_findings_of_parallel_reviewers_are_merged_by_priority(world, reviewer):
    write(world.repo, {f"{place}/{n}.py": "x\n" for place in ("api", "web") for n in range(10)})
    prompts = reviewer(
        "if grep -q b/api/ $prompt; then echo '[P2] confidence: low api/1.py:7 Minor.'; "
        "else printf 'Intro\\n- **[P0]** confidence: high `web/2.py:1` Broken.\\nMore.\\n'; fi"
    )
    found = world.json("review", status=1)["review"]
    assert [(f["priority"], f["confidence"], f["file"], f["line"]) for f in found["findings"]] == [
        ("P0", "high", "web/2.py", 1),
        ("P2", "low", "api/1.py", 7),
    ]
    assert (found["verdict"], [prompt.count("diff --git") for prompt in prompts()]) == ("do_not_ship", [10, 10])


@pytest.mark.parametrize(
    "script",
    [
        "echo PASS.",
        "echo pass",
        "echo Looks fine; echo PASS",
        "echo PASS; exit 1",
        """echo '{"outcome": "succeeded", "answer": "PASS"}'""",
        "true",
    ],
)
def test_only_an_exact_pass_from_a_successful_reviewer_ships(world, reviewer, script):
    reviewer(script)
    assert review(world, "HEAD").verdict == DO_NOT_SHIP


@pytest.mark.parametrize("moved", ["the checkout", "feature"])
def test_a_change_that_moves_during_the_review_does_not_ship(world, reviewer, moved):
    gate = world.gate()
    prompts = reviewer(f"{gate.wait}; echo PASS")
    commit(world.repo, {"b": "b"})
    git(world.repo, "branch", "feature")
    git(world.repo, "reset", "-q", "--hard", "HEAD~")
    request = world.client.start_review(["feature"])
    until(prompts)
    git(world.repo, "branch", "-f", "feature", "trunk") if moved == "feature" else write(world.repo, {"a.txt": "x"})
    gate.open()
    found = world.client.wait_request(request.id).review
    assert (found.verdict, found.reasons) == (DO_NOT_SHIP, [f"{moved} changed during the review; run it again"])


def test_an_approved_identical_snapshot_is_not_reviewed_again(world, reviewer):
    prompts = reviewer()
    for content, focus, count in (("x", (), 1), ("x", (), 1), ("y", (), 2), ("x", (), 2), ("x", ("races",), 3)):
        write(world.repo, {"a.txt": content})
        assert (review(world, *focus).verdict, len(prompts())) == (SHIP, count)
    assert "approved before" in world.ctg("review").stdout


def test_an_agent_gets_three_tries_until_a_person_reviews(world, reviewer):
    reviewer("echo '[P1] a.txt:1 No.'")
    agent = world.client_in(world.repo, CLAUDECODE="1")
    for attempt in "abc":
        write(world.repo, {"a.txt": attempt})
        review(world, client=agent)
    with pytest.raises(CtgError, match="its 3 tries"):
        agent.start_review()
    review(world)
    assert review(world, client=agent).verdict == DO_NOT_SHIP


def test_a_pull_request_is_fetched_and_its_head_must_not_move(world, reviewer):
    upstream = make_repository(world.scratch / "owner/project")
    base, head = git(upstream, "rev-parse", "HEAD"), commit(upstream, {"pr": "proposed\n"})
    git(world.repo, "remote", "add", "up", str(upstream))
    with pytest.raises(CtgError, match="needs `gh`"):
        reviewer()
        world.client.start_review(["#7"])
    state = Path(world.env["HOME"], f"{world.scratch.name}.json")
    state.write_text(
        json.dumps({"url": "https://forge.invalid/owner/project/pull/7", "headRefOid": head, "baseRefOid": base})
    )
    world.install("gh", f"cat {state}")
    prompts = reviewer()
    assert review(world, "#7").verdict == SHIP
    assert "+proposed" in prompts()[0]
    reviewer(f"sed -i s/{head}/{base}/ {state}; echo PASS")
    assert review(world, "#7", "again").reasons == ["the head of #7 changed during the review; run it again"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ((), "nothing to review"),
        (("trunk..absent",), "`absent`"),
        (("refs/heads/trunk",), "give a range"),
        (("trnuk", "x"), "did you mean `trunk`?"),
        (("42", "x"), "'#N'"),
    ],
)
def test_a_target_that_cannot_be_reviewed_says_why(world, reviewer, words, cause):
    reviewer()
    assert cause in world.ctg("review", *words, status=None).stderr


def test_groups_cover_every_file_once_and_number_at_most_eight():
    sizes = {b"%04d" % n: n % 900 for n in range(500)}
    groups = group(sizes)
    assert (len(groups), [path for paths in groups for path in paths]) == (8, sorted(sizes))


def test_attributes_hide_no_text_and_binary_files_are_named(world, reviewer):
    prompts = reviewer()
    write(world.repo, {".gitattributes": "*.py -diff", "x.py": "hidden()\n", "y.js": "sly()\0\n", "z.png": b"\x89\0"})
    assert review(world).unshown_paths == [b"z.png"]
    assert "+hidden()" in prompts()[0]
    assert "+sly()" in prompts()[0]


def test_findings_void_an_overlapping_approval(world, reviewer):
    gate = world.gate()
    prompts = reviewer(f"{gate.wait}; echo '[P0] a.txt:1 No.'")
    slow = world.client.start_review(["HEAD"])
    until(prompts)
    (world.scratch / "bin/script-agent").unlink()
    reviewer()
    assert review(world, "HEAD").verdict == SHIP
    gate.open()
    world.client.wait_request(slow.id)
    assert not review(world, "HEAD").reused

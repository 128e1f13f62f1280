"""Moving the user's branch to a validated commit: the only job that writes in their checkout."""

import contextlib
import os
import tempfile

import psutil

from ctgapi.errors import REFUSED, CtgError
from ctgapi.v1.panes_pb2 import EndReason, Pane
from ctgapi.v1.requests_pb2 import Generation, Request
from ctgd.delegation.isolated import machine
from ctgd.delegation.isolated.bench import Bench, as_cause, in_thread, shown
from ctgd.delegation.records import Edit
from ctgd.git import read, state, write
from ctgd.git.layout import git_directories
from ctgd.store.store import Change
from ctgd.workspace.checkout import Checkout, locate
from ctgd.workspace.rules import Claim
from ctgd.workspace.working_tree import working_tree
from ctgd.worktrees.steps import git_failure, nul_separated

_STEP = "promote"


async def promote(bench: Bench, generation: Generation) -> Edit:
    commit = generation.promotion.commit or await _commit_to_land(bench, generation)

    def intend(record: Request) -> None:
        record.generations[-1].promotion.commit = commit

    await bench.save(intend, f"promoting {commit[:12]}")
    if generation.promotion.branch:
        ref = f"refs/heads/{generation.promotion.branch}"
        await bench.steps.git("create the branch", write.move_ref(ref, commit, ""), bench.repository)
        return lambda record: machine.promoted(record, commit)
    main = await _hold_main(bench)
    try:
        return await _advance(bench, generation, main, commit)
    except CtgError as error:
        if not bench.record.generations[-1].promotion.interrupted_pane_id:
            raise
        cause = as_cause(error)
        return lambda record: machine.broke_off(record, cause)


async def _commit_to_land(bench: Bench, generation: Generation) -> str:
    if not generation.promotion.squash or generation.tip == generation.base:
        return generation.tip
    top, span = bench.repository, (generation.tip, "--not", generation.base, "--")
    listing = "rev-list", "--reverse", "--no-merges", "--no-commit-header", "--format=* %s"
    subjects = await in_thread(read.read, top, *listing, *span)
    signed = await in_thread(read.line, top, "config", "--type=bool", "commit.gpgSign") == "true"
    argv = write.commit_tree(generation.tree, generation.base, signed)
    return (
        await bench.steps.git("squash", argv, top, machine.title(bench.record).encode() + b"\n\n" + subjects)
    ).stdout.strip()


async def _hold_main(bench: Bench) -> Checkout:
    """The hold is given up together with the job's result."""
    admission, key, top = bench.services.admission, bench.saved.key, os.fsdecode(bench.record.checkout)
    if not git_directories(top) or not (main := locate(top, "")):
        raise CtgError(REFUSED, f"{top} is no longer a git checkout", "land it with `--branch NAME`")
    session = caller.session if (caller := bench.services.requests.caller(key)) else ""
    if key not in admission.queue:
        await admission.request(
            [Claim(key, f"landing {bench.record.id}", (main,), inside=tuple(bench.record.inside_ids), session=session)],
            Change(),
        )
    with admission.changed.relayed_to(bench.saved.changed):
        await bench.saved.changed.until(lambda: admission.is_granted(key) or bench.record.paused)
    if not admission.is_granted(key):
        raise CtgError(REFUSED, "the promotion was stopped while it waited for your checkout", "")
    if not (await bench.steps.has_run(_STEP) or bench.record.generations[-1].promotion.interrupted_pane_id):
        await bench.services.panes.require_open(session, main)
    bench.steps.holds = key, *bench.record.inside_ids
    return main


async def _advance(bench: Bench, generation: Generation, main: Checkout, commit: str) -> Edit:
    branch, old, top = os.fsdecode(bench.record.branch), generation.base, main.path
    cut_short = generation.promotion.interrupted_pane_id
    failure = None
    if not cut_short:
        if not await bench.steps.has_run(_STEP):
            await in_thread(require_clear, top, branch, old, commit, generation.promotion.keep_edits)
        ran = await bench.steps.run(_STEP, write.fast_forward(branch, old, commit), main)
        failure, cut_short = git_failure(_STEP, ran), ran.pane.id
    # Whatever git said, the branch tells: a hook that fails afterwards has undone nothing.
    now = await in_thread(read.resolve, top, branch)
    arrived = await in_thread(state.is_ancestor, top, commit, now or old)
    if not arrived:
        pane = await bench.services.panes.get(cut_short)
        refused = not pane.pid or (pane.end_reason == EndReason.END_REASON_EXITED and not pane.HasField("signal"))
        if now != old or (failure and refused and not await in_thread(_began, top, old, commit)):
            await _note_interruption(bench, "")
            raise failure or _moved(branch, old)
        await _note_interruption(bench, cut_short)
        await _roll_forward(bench, main, pane, old, commit)
    return lambda record: machine.promoted(record, commit)


async def _note_interruption(bench: Bench, pane_id: str) -> None:
    def note(record: Request) -> None:
        record.generations[-1].promotion.interrupted_pane_id = pane_id

    await bench.save(note, "the promotion was cut short" if pane_id else "")


def _moved(branch: str, old: str) -> CtgError:
    return CtgError(
        REFUSED, f"{branch.removeprefix('refs/heads/')} has moved from {old[:12]}, where it was validated", ""
    )


def require_clear(top: str, branch: str, old: str, new: str, keep_edits: bool) -> None:
    """Only reads, so a refusal leaves the checkout byte for byte as it was."""
    now, incoming = state.state(top, submodule_edits=False), read.changed_paths(top, old, new)
    if now.operation:
        raise CtgError(REFUSED, f"{now.operation} is under way in your checkout; finish or abort it", "")
    if now.branch != branch:
        raise CtgError(REFUSED, f"your checkout is not on {branch.removeprefix('refs/heads/')}; switch back to it", "")
    if now.head != old:
        raise _moved(branch, old)
    if now.changed and not keep_edits:
        message = "your checkout has uncommitted changes; commit or stash them, or land with `--keep-edits`"
        raise CtgError(REFUSED, message, "", shown(now.changed))
    if overlap := sorted(set(incoming) & set(now.changed)):
        raise CtgError(REFUSED, "your uncommitted changes overlap the work; commit or stash them", "", shown(overlap))
    if in_the_way := _in_the_way(top, incoming):
        raise CtgError(REFUSED, "untracked or ignored files of yours are in the way; move them", "", shown(in_the_way))


def _in_the_way(top: str, incoming: list[bytes]) -> list[bytes]:
    tracked, root, found = set(read.read(top, "ls-files", "-z").split(b"\0")), os.fsencode(top), set()
    for path in (path for path in incoming if path not in tracked):
        whole = os.path.join(root, path)
        if os.path.isdir(whole) and not os.path.islink(whole):
            inside = (os.path.join(place, name) for place, _, names in os.walk(whole) for name in names)
            found |= {os.path.relpath(file, root) for file in inside} - tracked
        elif os.path.lexists(whole):
            found.add(path)
        while path := os.path.dirname(path):
            whole = os.path.join(root, path)
            if path not in tracked and (os.path.islink(whole) or os.path.isfile(whole)):
                found.add(path)
    return sorted(found)


def _differences(top: str, old: str, new: str) -> tuple[set[bytes], set[bytes], set[bytes]]:
    """The paths that the promotion changes; of those, the ones not as they were, and the ones not as they will be."""
    incoming = set(read.changed_paths(top, old, new))
    with tempfile.TemporaryDirectory(prefix="ctg-") as scratch:
        tree, variables = working_tree(top, scratch, also=incoming)
        from_old, from_new = (incoming & set(read.changed_paths(top, side, tree, variables)) for side in (old, new))
    return incoming, from_old, from_new


def _began(top: str, old: str, new: str) -> bool:
    """Git gave up part of the way, as on a full disk, and not before it had touched anything."""
    _, from_old, from_new = _differences(top, old, new)
    return bool(from_old - from_new)


async def _roll_forward(bench: Bench, main: Checkout, cut_short: Pane, old: str, new: str) -> None:
    top, branch = main.path, os.fsdecode(bench.record.branch)
    if not await bench.steps.has_run("finish the promotion"):
        if (await in_thread(state.state, top)).branch != branch:
            raise CtgError(REFUSED, f"the promotion was cut short; switch your checkout back to {branch[11:]}", "")
        incoming, from_old, from_new = await in_thread(_differences, top, old, new)
        # Git removes a file before it writes the new one, and an absent file has nothing to lose.
        if strange := sorted(p for p in from_old & from_new if os.path.lexists(os.path.join(os.fsencode(top), p))):
            message = (
                "the promotion was cut short, and these hold neither their old nor their new content; move them away"
            )
            raise CtgError(REFUSED, message, "", shown(strange))
        await in_thread(_remove_stale_locks, top, branch, cut_short)
        kept = incoming & set((await in_thread(read.read, top, "ls-tree", "-r", "-z", "--name-only", new)).split(b"\0"))
        if incoming - kept:
            await bench.steps.git("remove old files", write.remove_paths(), main, nul_separated(incoming - kept))
        if kept:
            await bench.steps.git("write new files", write.take_paths(new), main, nul_separated(kept))
    await bench.steps.git("finish the promotion", write.move_ref(branch, new, old), main)


def _remove_stale_locks(top: str, branch: str, cut_short: Pane) -> None:
    """Only those made while that pane ran, which is proved gone, and that no other git has open."""
    git = git_directories(top)
    assert git
    locks = {f"{git.own}/{name}.lock" for name in ("index", "HEAD", "ORIG_HEAD")} | {f"{git.common}/{branch}.lock"}
    for process in psutil.process_iter(["name"]):
        with contextlib.suppress(psutil.Error):
            locks -= {file.path for file in process.open_files()} if "git" in (process.info["name"] or "") else set()
    for lock in locks:
        with contextlib.suppress(FileNotFoundError):
            if cut_short.started_unix_seconds - 1 <= os.stat(lock).st_mtime <= cut_short.ended_unix_seconds:
                os.unlink(lock)

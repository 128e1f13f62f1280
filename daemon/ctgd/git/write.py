"""The command lines of git commands that write. Each spells out what a user's settings could otherwise change."""

from collections.abc import Sequence

# Housekeeping would detach, and be ended as a leftover.
GIT = ("git", "--literal-pathspecs", "-c", "gc.auto=0", "-c", "maintenance.auto=false", "-c", "submodule.recurse=false")
UNATTENDED = {"GIT_TERMINAL_PROMPT": "0", "GIT_EDITOR": "true", "GIT_MERGE_AUTOEDIT": "no"}
_PLAIN_MERGE = ("--no-squash", "--no-autostash", "--no-verify-signatures", "--no-stat")
_PATHS_ON_STDIN = ("--pathspec-from-file=-", "--pathspec-file-nul")
# As arguments of `sh -c`, values stay data.
_SH = ("sh", "-ec")
_GIT_IN_SH = " ".join(GIT)


def add_worktree(path: str, branch: str, commit: str) -> list[str]:
    """With no commit, the branch exists. Without tracking, a new one needs no lock on the repository's config."""
    how = ["--detach"] if not branch else ["--no-track", "-b", branch] if commit else []
    # Forced, to replace git's record of a directory that was deleted.
    return [*GIT, "worktree", "add", "--quiet", "--force", *how, "--", path, commit or branch]


def start_over(commit: str) -> list[str]:
    """Also removes the new files that stdin lists."""
    return [*_SH, f'xargs -0 rm -f --; exec {_GIT_IN_SH} reset --quiet --hard "$1"', "git reset", commit]


def remove_worktree(path: str) -> list[str]:
    """Forced, because the caller has looked more closely than git does."""
    return [*GIT, "worktree", "remove", "--force", "--", path]


def update_submodule(name: str, path: str, source: str, force: bool) -> list[str]:
    settings = ("protocol.file.allow=always", f"submodule.{name}.url={source}", f"submodule.{name}.active=true")
    return [
        *GIT,
        *(word for setting in settings for word in ("-c", setting)),
        "submodule",
        "update",
        "--checkout",
        *(["--force"] if force else []),
        "--",
        path,
    ]


def move_ref(ref: str, new: str, old: str) -> list[str]:
    """An empty `old` requires that the ref does not exist, and an empty `new` deletes it."""
    return [*GIT, "update-ref", "-m", "ctg", ref, new, old] if new else [*GIT, "update-ref", "-d", ref, old]


def commit_paths(message: str) -> list[str]:
    """Commits the tracked changes, and the new files that stdin lists."""
    script = f'{_GIT_IN_SH} add --update; {_GIT_IN_SH} update-index --add -z --stdin; {_GIT_IN_SH} commit -qm "$1"'
    return [*_SH, script, "git commit", message]


def merge(commit: str, message: str) -> list[str]:
    return [
        *GIT,
        "merge",
        "--no-ff",
        "--commit",
        "--no-edit",
        "--no-rerere-autoupdate",
        *_PLAIN_MERGE,
        "-m",
        message,
        commit,
    ]


def pick(commit: str) -> list[str]:
    """It always makes one commit, so progress can be counted."""
    return [*GIT, "cherry-pick", "--allow-empty", "--allow-empty-message", "--keep-redundant-commits", commit]


def conclude() -> list[str]:
    return [*GIT, "commit", "--quiet", "--no-edit", "--allow-empty", "--cleanup=strip"]


def switch_detached(commit: str) -> list[str]:
    return [*GIT, "checkout", "--quiet", "--force", "--detach", commit]


def clean() -> list[str]:
    return [*GIT, "clean", "--quiet", "-ffdx"]


def mirror(commit: str) -> list[str]:
    """Point HEAD at the commit, and make the index what `ls-files --stage` printed to stdin. No file changes."""
    script = 'git update-ref --no-deref HEAD "$1"; git read-tree --empty; git update-index -z --index-info'
    return [*_SH, script, "git update-index", commit]


def commit_tree(tree: str, parent: str, signed: bool) -> list[str]:
    """The message comes on stdin. Unlike `commit`, this does not heed commit.gpgSign by itself."""
    return [*GIT, "commit-tree", *(["-S"] if signed else []), "-p", parent, tree]


def fast_forward(branch: str, old: str, new: str) -> list[str]:
    """`merge` moves whatever is checked out, so look once more in the same breath."""
    script = (
        'test "$(git symbolic-ref -q HEAD) $(git rev-parse HEAD)" = "$1 $2" || { echo "HEAD has moved" >&2; exit 1; }; '
        f'exec {_GIT_IN_SH} merge --ff-only --no-overwrite-ignore {" ".join(_PLAIN_MERGE)} "$3"'
    )
    return [*_SH, script, "git merge", branch, old, new]


def remove_paths() -> list[str]:
    return [*GIT, "rm", "--quiet", "--force", "--ignore-unmatch", *_PATHS_ON_STDIN]


def take_paths(commit: str) -> list[str]:
    return [*GIT, "checkout", "--quiet", commit, *_PATHS_ON_STDIN]


def rescue(ref: str, index_file: str, parents: Sequence[str]) -> list[str]:
    """Saves the tracked changes, and the new files that stdin lists, as a commit. The worktree stays as it is."""
    script = """
        ref=$1 index=$2; shift 2
        save() { git -c user.name=ctg -c user.email=ctg@localhost commit-tree "$@"; }
        if ! git diff-index --quiet --cached HEAD && staged=$(git write-tree); then
            set -- "$@" -p "$(save -m "Staged work" -p HEAD "$staged")"
        fi
        export GIT_INDEX_FILE="$index"
        rm -f "$index"; git read-tree HEAD; git add --update; git update-index --add --replace -z --stdin
        saved=$(save -m "Uncommitted work" "$@" "$(git write-tree)")
        rm "$index"; git update-ref "$ref" "$saved"
    """
    return [*_SH, script, "git rescue", ref, index_file, *(word for parent in parents for word in ("-p", parent))]

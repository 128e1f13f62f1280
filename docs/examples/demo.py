"""`make demo`: the real `ctg` on a scratch repository, under a scratch home. It fails if the story does not hold."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

PROJECT = {
    "prices.py": "def total(prices):\n    return sum(prices)\n",
    "test_prices.py": (
        "import unittest\n\nfrom prices import total\n\n\nclass Total(unittest.TestCase):\n"
        "    def test_adds(self):\n        self.assertEqual(total([2, 3]), 5)\n"
    ),
    "Makefile": "test:\n\tpython -m unittest -q\n",
    "count": "0\n",
    "bump": '#!/bin/sh\nn=$(cat count)\nsleep 0.3\necho $((n + 1)) > count\necho "count is now $((n + 1))"\n',
}


class Demo:
    def __init__(self, scratch):
        self.repo = scratch / "shop"
        self.env = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(scratch),
            "CTG_HOME": str(scratch / "ctg"),
            "LANG": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        (scratch / ".gitconfig").write_text("[user]\nname = demo\nemail = demo@example.invalid\n")
        self.repo.mkdir()
        for name, text in PROJECT.items():
            (self.repo / name).write_text(text)
        self.quietly("chmod +x bump && git init -q && git add -A && git commit -qm Start")

    def quietly(self, script):
        return subprocess.run(script, shell=True, cwd=self.repo, env=self.env, capture_output=True, text=True).stdout

    def title(self, text):
        print(f"\n\033[1m{text}\033[0m" if sys.stdout.isatty() else f"\n== {text}")

    def run(self, script, status=0, shows=""):
        print(f"$ {script}", flush=True)
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(script, shell=True, cwd=self.repo, env=self.env, **options)
        print("".join(f"  {line}\n" for line in done.stdout.splitlines()), end="", flush=True)
        if done.returncode != status or shows not in done.stdout:
            sys.exit(f"the demo went wrong: expected exit {status} and {shows!r}, got exit {done.returncode}")


def shared_checkout(demo):
    demo.title("Four writers race to update one file. They take turns.")
    demo.run("for writer in 1 2 3 4; do ctg run -- ./bump & done; wait")
    demo.run("cat count", shows="4")

    demo.title("A command leaves a daemon behind. It is ended before the next writer starts.")
    demo.run("ctg run -- sh -c '(nohup sleep 999 > /dev/null 2>&1 &); echo done'", shows="sleep 999")

    demo.title("A check counts only for the source that it ran on.")
    demo.run("ctg init")
    demo.run("ctg check", shows="passed")

    demo.title("An editor in a pane changes that source.")
    if demo.quietly("command -v vim"):
        demo.run("ctg run -d --name editor -- vim --clean -n prices.py")
        demo.run("ctg wait editor --for 'return sum'")
        demo.run("ctg send editor --no-paste ':%s/sum/max/'")
        demo.run("ctg wait editor --for 'return max' && ctg logs editor --screen | head -2")
        demo.run("ctg send editor --no-paste ':wq' && ctg wait editor")
    else:
        demo.run("""ctg run -d --name editor -- sh -c 'read line; echo "$line" >> prices.py'""")
        demo.run("ctg send editor '# typed in a pane' && ctg wait editor")
    demo.run("ctg status", shows="stale")
    demo.run("git checkout -q prices.py && ctg status", shows="fresh")


def crash(demo):
    demo.title("The daemon is killed while one command runs and another waits. Nothing is lost.")
    demo.run("ctg run -d --name slow -- sh -c 'for n in 1 2 3 4; do echo step $n; sleep 1; done; exit 7'")
    demo.run("ctg run -d --name next -- ./bump")
    pid = json.loads(demo.quietly("ctg daemon status --json"))["pid"]
    print(f"$ kill -KILL {pid}")
    os.kill(pid, signal.SIGKILL)
    demo.run("ctg wait slow; echo exit $?", shows="exit 7")
    demo.run("ctg logs slow", shows="step 1\nstep 2\nstep 3\nstep 4\n")
    demo.run("ctg wait next && cat count", shows="5")


def isolated_tasks(demo):
    demo.title("Three tasks run at once, each in a worktree of its own. One of them breaks the tests.")
    scripts = {
        "discount": "echo 'def discounted(price): return price * 0.9' > discount.py",
        "readme": "echo '# Shop' > README.md",
        "speed-up": "echo 'def total(prices): return prices[0]' > prices.py",
    }
    checks = [{"command": "make", "args": ["test"]}]
    tasks = [
        {"id": name, "kind": "changeset", "run": {"command": "sh", "args": ["-c", script]}, "checks": checks}
        for name, script in scripts.items()
    ]
    request = {"mode": "isolated", "id": "spring", "goal": "Spring cleaning.", "tasks": tasks}
    (demo.repo.parent / "spring.json").write_text(json.dumps(request))
    demo.quietly("git add .ctg.toml count && git commit -qm 'Add checks'")
    demo.run("ctg delegate ../spring.json --wait 2> /dev/null", status=1, shows="--skip speed-up")

    demo.title("The good work is combined, validated and landed. The broken work is kept aside.")
    demo.run("ctg land spring --skip speed-up 2> /dev/null | tail -8", shows="is now at")
    demo.run("git ls-files discount.py README.md && grep sum prices.py", shows="discount.py")


def main():
    with tempfile.TemporaryDirectory(prefix="ctg-demo-") as scratch:
        demo = Demo(Path(scratch))
        try:
            shared_checkout(demo)
            crash(demo)
            isolated_tasks(demo)
        finally:
            for pane in json.loads(demo.quietly("ctg ps --json")).get("panes", []):
                demo.quietly(f"ctg stop {pane['id']}")
            demo.quietly("ctg daemon stop")


if __name__ == "__main__":
    main()

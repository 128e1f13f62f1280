"""`make bench`: ctgd beside a baseline, in turns within one run. Only the ratios carry over to another machine."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.world import CTG, UNLOCKED, Home, World, git, make_repository

BARE_CLIENT = """
import grpc, os, sys
from ctgapi.v1 import daemon_pb2, daemon_pb2_grpc
daemon_pb2_grpc.DaemonServiceStub(grpc.insecure_channel("unix:" + sys.argv[1])).GetDaemon(daemon_pb2.GetDaemonRequest())
"""


def compare(work, ours, baseline_name, baseline, rounds):
    times = [], []
    for _ in range(rounds + 1):
        for function, samples in zip((ours, baseline), times, strict=True):
            began = time.perf_counter()
            function()
            samples.append(time.perf_counter() - began)
    mine, theirs = (statistics.median(samples[1:]) * 1000 for samples in times)
    print(f"| {work} | {mine:.1f} ms | {baseline_name} | {theirs:.1f} ms | {mine / theirs:.2f}x |", flush=True)


def process(world, *argv, cwd=None):
    return lambda: subprocess.run(argv, cwd=cwd, env=world.env, stdout=subprocess.DEVNULL, check=True)


def fingerprint(world):
    files = {f"package{n // 2500}/module{n // 50}/file{n}.py": f"value = {n}\n" * 100 for n in range(50_000)}
    large = make_repository(world.scratch / "large", files)
    # Git rereads files that are as young as its index.
    time.sleep(1.1)
    git(large, "status")
    status = process(world, "git", "status", cwd=large)
    compare("Warm fingerprint of 50,000 files", world.client_in(large).fingerprint, "`git status`", status, 21)


def small_calls(world):
    python = process(world, sys.executable, "-S", "-c", "pass")
    true = lambda: world.client.wait(world.client.start(["true"]).id)  # noqa: E731
    compare("`true`, start to proved end, open channel", true, "`python -S -c pass`", python, 51)
    bare = process(world, sys.executable, "-c", BARE_CLIENT, world.client.daemon().socket)
    compare("`ctg ps`, whole process", process(world, CTG, "ps"), "a bare grpcio client", bare, 21)


def memory(world):
    panes = [world.client.start(["sleep", "600"], access=UNLOCKED) for _ in range(200)]
    keepers = sum(psutil.Process(pane.keeper_pid).memory_full_info().pss for pane in panes) / len(panes)
    daemon = psutil.Process(world.client.daemon().pid).memory_full_info().pss
    return f"With 200 idle panes: {keepers / 2**20:.2f} MiB PSS a keeper, and {daemon / 2**20:.0f} MiB for the daemon."


def main():
    with tempfile.TemporaryDirectory(prefix="ctg-bench-") as scratch:
        home = Home(Path(scratch), config="")
        world = World(home, Path(scratch))
        try:
            print(f"{os.cpu_count()} cores, Python {sys.version.split()[0]}, {git(scratch, 'version')}\n")
            print("| Work | ctgd | Baseline | | Ratio |\n| --- | --- | --- | --- | --- |")
            small_calls(world)
            footprint = memory(world)
            fingerprint(world)
            print(f"\n{footprint}")
        finally:
            world.close()
            home.close()


if __name__ == "__main__":
    main()

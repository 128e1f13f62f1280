"""What works on this machine, and how to get the rest."""

import os
import shutil
from collections.abc import Iterator

from ctgapi.errors import CtgError, wire_text
from ctgapi.home import Home
from ctgapi.v1.daemon_pb2 import Finding, Health
from ctgd.config import ConfigFile
from ctgd.git import read
from ctgd.keeper import linux
from ctgd.panes.emulator import Emulator
from ctgd.panes.launchers import proof_mode

OK, LIMITED, BROKEN = Health.HEALTH_OK, Health.HEALTH_LIMITED, Health.HEALTH_BROKEN
_LOW_DISK_BYTES = 256 << 20


def diagnose(home: Home, config: ConfigFile) -> list[Finding]:
    return [
        Finding(name=name, health=health, detail=wire_text(detail), hint="" if health == OK else wire_text(hint))
        for name, health, detail, hint in _findings(home, config)
    ]


def _findings(home: Home, config: ConfigFile) -> Iterator[tuple[str, Health.ValueType, str, str]]:
    try:
        config.read()
        for fault in config.worker_faults():
            yield "config", BROKEN if config.workers.blockers else LIMITED, fault, "`ctg schema config` lists the keys"
        yield "config", OK, config.path if os.path.exists(config.path) else f"defaults; there is no {config.path}", ""
    except CtgError as error:
        yield "config", BROKEN, "; ".join([error.message, *error.details]), error.hint
    try:
        yield "git", OK, read.read("/", "version").decode().strip(), ""
    except CtgError as error:
        yield "git", BROKEN, error.message, error.hint

    scanning = proof_mode(config.latest.proof) == "scan"
    if scanning:
        hint = 'remove `proof = "scan"` from the config' if linux.can_reap() else "an exact proof needs Linux"
        yield "proof", LIMITED, "scanned: best effort, and a process that hides can be missed", hint
    else:
        yield "proof", OK, "reaped: the kernel accounts for every process", ""
    if lsof := shutil.which("lsof"):
        yield "lsof", OK, lsof, ""
    else:
        effect = "no pane can be proved ended" if scanning else "fewer processes of an unproven pane are found"
        yield "lsof", BROKEN if scanning else LIMITED, f"not found: {effect}", "install lsof"

    if (abi := linux.landlock_abi()) >= linux.MIN_LANDLOCK_ABI:
        yield "read access", OK, f"Landlock version {abi}", ""
    else:
        yield "read access", LIMITED, "`--access read` is refused", "use Linux 6.2 or later, with Landlock enabled"
    try:
        Emulator(80, 24, lambda _: None)
        yield "terminals", OK, "attach, send and screens work", ""
    except (ImportError, OSError) as error:
        yield "terminals", BROKEN, f"the emulator does not load: {error}", "install ctgd again"
    free = shutil.disk_usage(home.state_directory).free
    health = OK if free >= _LOW_DISK_BYTES else LIMITED
    yield "disk", health, f"{free / (1 << 30):.1f} GiB free for {home.state_directory}", "free some disk space"

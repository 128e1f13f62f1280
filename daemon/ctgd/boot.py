"""The `ctgd` command: all that must happen before gRPC is loaded, after which the process may not fork."""

import argparse
import os
import resource
import signal
import sys

from ctgapi import __version__
from ctgapi.errors import BUSY, STORAGE, CtgError
from ctgapi.home import Home, daemon_environment
from ctgd.instance import Instance


def main() -> None:
    parser = argparse.ArgumentParser("ctgd", description="The ctgd daemon. Any `ctg` command starts it when needed.")
    parser.add_argument("--version", action="version", version=f"ctgd {__version__}")
    parser.add_argument("--background", action="store_true", help="detach; stderr closes once it is ready")
    parser.add_argument("--revive", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    try:
        _run(options.background, options.revive)
        status = 0
    except OSError as error:
        failure = CtgError(STORAGE, f"cannot use {error.filename}: {error.strerror}", "fix that, or set CTG_HOME")
        status = _report(failure if error.filename else CtgError(STORAGE, str(error.strerror), "free some disk space"))
    except CtgError as error:
        status = _report(error)
    sys.stderr.flush()
    # Threads may be stuck in a slow read, and everything that matters is saved.
    os._exit(status)


def _report(error: CtgError) -> int:
    print(f"error: {error.message}", *(f"  {line}" for line in error.details), sep="\n", file=sys.stderr)
    print(f"hint: {error.hint}", file=sys.stderr)
    return os.EX_TEMPFAIL if error.kind == BUSY else 1


def _run(background: bool, revive: bool) -> None:
    home = Home.locate()
    if revive and ((address := home.address()) is None or address.stopped):
        return
    environment = daemon_environment(os.environ)
    notify_socket = "" if background else os.environ.get("NOTIFY_SOCKET", "")
    if background:
        if os.fork():
            return
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDWR), 0)
        os.dup2(0, 1)
    os.closerange(3, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
    os.chdir("/")
    os.umask(0o077)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard if hard > 0 else 10240, 65536)), hard))
    os.environ.clear()
    os.environ.update(environment, GRPC_ENABLE_FORK_SUPPORT="0", GRPC_VERBOSITY="ERROR")
    instance = Instance(home, notify_socket)
    if revive:
        instance.count_revival()
    instance.publish()

    from ctgd.main import run

    run(instance)

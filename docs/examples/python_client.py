"""Run a command under the checkout's hold, then a check, from Python."""

from ctg.client import Client

with Client() as client:
    pane = client.wait(client.start(["git", "status", "--short"]).id)
    print(f"{pane.id} exited {pane.exit_code}:", client.logs(pane.id).decode())

    (check,) = client.check(argv=["git", "diff", "--check"], if_stale=True)
    print("passed" if check.passed else check.cause, "on", check.fingerprint[:12])

import signal
import subprocess

import pytest
from hypothesis import settings

from support.world import Home, World

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A shell starts a background job with INT ignored, and every child of the tests would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared_home(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("shared"), 'grace_seconds = 0.3\n[agents.script]\nargv = ["script-agent"]')
    yield home
    home.close()


@pytest.fixture
def world(shared_home, tmp_path):
    """A repository of its own, under a daemon that other tests use before and after."""
    world = World(shared_home, tmp_path)
    yield world
    world.close()


@pytest.fixture
def own_world(tmp_path):
    """With a daemon of its own, to configure or kill. It fails a test that leaks a process."""
    home = Home(tmp_path)
    world = World(home, tmp_path)
    yield world
    try:
        world.close()
    finally:
        home.close()


@pytest.fixture(scope="session")
def unshare():
    """The start of a command line that runs the rest in a small container of its own."""
    prefix = ["unshare", "--user", "--map-root-user", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
    if subprocess.run(["env", *prefix, "true"], capture_output=True).returncode:
        pytest.skip("this system does not let a user create namespaces")
    return prefix

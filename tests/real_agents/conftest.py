import pytest

from support.agents import NAMES, Agent


@pytest.fixture(params=NAMES)
def agent(request, own_world):
    """One real CLI as the world's only agent. A missing CLI is a failure."""
    agent = Agent(request.param, own_world.env["HOME"], own_world.env["PATH"])
    own_world.env.update(agent.variables)
    agent.configure = lambda text="": own_world.configure(f'agent = "{agent.name}"\ngrace_seconds = 1\n{text}')
    agent.configure()
    yield agent
    agent.close()


@pytest.fixture
def world(own_world):
    return own_world

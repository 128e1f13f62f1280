import pytest

from support.isolated import with_suite


@pytest.fixture
def world(world):
    return with_suite(world)


@pytest.fixture
def own_world(own_world):
    return with_suite(own_world)

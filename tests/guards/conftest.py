import pytest

from tests.guards.clerk import Clerk


@pytest.fixture
def clerk():
    with Clerk() as served:
        yield served

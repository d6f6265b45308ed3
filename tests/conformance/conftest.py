"""By default the slower checks take each integration in one mode. CONFORMANCE=full takes all."""

import itertools
import os

import pytest

from tests.conformance.subjects import MODES, SUBJECTS, Stage

FULL = os.environ.get("CONFORMANCE") == "full"
# One for each way in which a run's context travels.
CROWDED = [("chat", "sync"), ("anthropic_runner", "async"), ("langgraph", "sync"), ("agents", "async")]


def pytest_generate_tests(metafunc):
    every = list(itertools.product(SUBJECTS, MODES))
    if "stage_in_every_mode" in metafunc.fixturenames:
        metafunc.parametrize("stage_in_every_mode", every, indirect=True, ids="-".join)
    if "stage" in metafunc.fixturenames:
        # Each test starts at another mode, so that between them an integration meets all three.
        start = [name for name in vars(metafunc.module) if name.startswith("test_")].index(metafunc.function.__name__)
        some = [(name, MODES[(start + i) % len(MODES)]) for i, name in enumerate(SUBJECTS)]
        metafunc.parametrize("stage", every if FULL else some, indirect=True, ids="-".join)
    if "crowded_stage" in metafunc.fixturenames:
        both = list(itertools.product(SUBJECTS, ("sync", "async")))
        metafunc.parametrize("crowded_stage", both if FULL else CROWDED, indirect=True, ids="-".join)


def _staged(request):
    with Stage(*request.param) as stage:
        yield stage


stage = pytest.fixture(_staged, name="stage")
stage_in_every_mode = pytest.fixture(_staged, name="stage_in_every_mode")
crowded_stage = pytest.fixture(_staged, name="crowded_stage")

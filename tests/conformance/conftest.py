import pytest

from tests.conformance.subjects import MODES, SUBJECTS, Stage


@pytest.fixture(params=[(name, mode) for name in SUBJECTS for mode in MODES], ids="-".join)
def stage(request):
    with Stage(*request.param) as stage:
        yield stage

from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]
DATA = PROJECT / "tests" / "data"


def outside_data(name):
    """A folder of outside data, which lies beside the project. The test is skipped without it."""
    folder = PROJECT.parent / "shared" / name
    if not folder.is_dir():
        pytest.skip(f"needs the outside data in ../shared/{name}")
    return folder

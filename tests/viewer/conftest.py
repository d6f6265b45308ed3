import threading
from contextlib import chdir

import pytest

import runtape_sdk as runtape
from runtape_sdk.report.pages.server import Site, open_viewer
from runtape_sdk.report.pages.sources import Sources
from tests.viewer import chat, depot


@pytest.fixture(scope="session")
def _stores():
    return {}


@pytest.fixture
def shared(_stores, tmp_path_factory, isolated, monkeypatch):
    """Points the test at the store that a function fills, once for all tests, which must not change it."""

    def use(fill):
        root, made = _stores.get(fill) or (tmp_path_factory.mktemp("store"), None)
        monkeypatch.setenv("RUNTAPE_DIR", str(root))
        if made is None:
            with chdir(root):
                _stores[fill] = root, fill()
        return _stores[fill][1]

    return use


@pytest.fixture
def kept(shared):
    """The depot's runs and results."""
    return shared(depot.everything)


@pytest.fixture
def turns(shared):
    """The turns of the shop's chat, in a store that also has one run of no conversation."""
    return shared(chat.everything)


@pytest.fixture
def crowd(shared):
    """The ids of one more run than a page holds. Each has a name of its own, and all are turns of one conversation."""
    return shared(_crowd)


def _crowd():
    ids = []
    for number in range(101):
        with runtape.trace(f"job-{number}", conversation="long") as run:
            ids.append(run.id)
    return ids


@pytest.fixture
def serve():
    """Starts a viewer of the store, or of a path, and gives its address."""
    viewers = []

    def start(source=None):
        viewers.append(viewer := open_viewer(Site(Sources(source)), 0))
        threading.Thread(target=viewer.serve_forever, args=(0.01,), daemon=True).start()
        return viewer.url

    yield start
    for viewer in viewers:
        viewer.shutdown()
        viewer.server_close()

import asyncio
import os
import shutil
import sqlite3
import threading
import urllib.request
from contextlib import ExitStack
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import httpx2
import pytest
import requests

import runtape_sdk as runtape
from runtape_sdk.capture.integrations import integrations
from runtape_sdk.guards import Blocked, Policy
from tests.guards.clerk import tools_of


def allowed(policy, name="act", **arguments):
    ran = []
    tool = runtape.tool(name)(lambda **_: ran.append(1))
    try:
        with runtape.trace(policy=policy):
            tool(**arguments)
    except Blocked:
        assert not ran
    return bool(ran)


@pytest.fixture
def work(tmp_path):
    for name in ("work", "work-other"):
        (tmp_path / name).mkdir()
    (tmp_path / "work/link").symlink_to(tmp_path / "work-other")
    (tmp_path / "work-other/kept").write_text("kept")
    return Policy(tools=["*"], folders=["work"])


def test_everything_is_denied_by_default():
    assert not allowed(Policy())
    assert allowed(Policy(tools=["a*"]))
    assert not allowed(Policy(tools=["*"], deny=["act"]))
    assert not allowed(Policy(tools=["act"]), path="a.txt")
    assert not allowed(Policy(tools=["act"]), url="http://localhost/")


def test_a_blocked_call_is_on_the_tape_and_the_agent_goes_on(clerk, work):
    @runtape.tool(mutates=True)
    def save(path, text):
        return Path(path).write_text(text)

    clerk.plan = [("save", {"path": "work/../a.txt", "text": "x"}), ("save", {"path": "work/a.txt", "text": "x"})]
    agent = clerk.agent(save, policy=work)
    assert agent("Save.") == "blocked | 1"
    assert not Path("a.txt").exists()
    run = runtape.load()
    assert [step.failure for step in tools_of(run)] == ["blocked", None]
    assert "is outside the allowed folders (work)" in tools_of(run)[0].error
    again = runtape.replay(run.steps[0]).resume(agent, live=False)
    assert (again.value, again.notes) == ("blocked | 1", ())


def test_a_new_policy_can_be_tried_on_an_old_run(clerk):
    pay, clerk.plan = runtape.tool(lambda amount: "paid", name="<lambda>"), [("<lambda>", {"amount": 900})]
    clerk.agent(pay)("Pay.")
    careful = clerk.agent(pay, policy=Policy(tools=["*"], where={"*": {"amount": {"maximum": 100}}}))
    assert runtape.replay("tool:<lambda>").resume(careful).value == "blocked"


@pytest.mark.parametrize(
    "arguments",
    [
        {"path": "work/../a"},
        {"path": "work/link/a"},
        {"path": "work/link/../a"},
        {"path": "work-other/a"},
        {"path": "work/a\0"},
        {"outputFile": "a"},
        {"files": ["work/a", "a"]},
        {"edit": {"file_path": "a"}},
        {"anything": Path("a")},
        {"url": "file:///a"},
    ],
    ids=repr,
)
def test_paths_are_resolved_before_they_are_judged(work, arguments):
    assert not allowed(work, **arguments)


def test_paths_can_be_named_and_read_from_another_folder(work):
    assert allowed(work, path="work/new/../a", text="../a")
    policy = Policy(tools=["*"], folders=["work"], base="work", paths={"act": ["to"]})
    assert allowed(policy, to="a", path="/a/route")
    assert not allowed(policy, to="../a")
    assert not allowed(policy)


@pytest.mark.parametrize(
    "act",
    [
        lambda: Path("work/link/kept").write_text("lost"),
        lambda: Path("work-other/kept").unlink(),
        lambda: Path("work-other/kept").rename("work/taken"),
        lambda: Path("work/twin").hardlink_to("work-other/kept"),
        lambda: Path("work-other/new").mkdir(),
        lambda: shutil.rmtree("work-other"),
        lambda: sqlite3.connect("work-other/new.db"),
        lambda: (os.chdir("work-other"), Path("kept").write_text("lost")),
    ],
)
def test_a_path_that_the_tool_builds_itself_is_checked_as_it_is_changed(work, tmp_path, act):
    with pytest.raises(Blocked, match="outside the allowed folders"), runtape.trace(policy=work):
        runtape.tool(act)()
    assert [(file.name, file.read_text()) for file in (tmp_path / "work-other").iterdir()] == [("kept", "kept")]


def test_work_within_the_folder_goes_on_and_is_recorded(work):
    @runtape.tool(mutates=True)
    def tidy():
        Path("work/a/b").mkdir(parents=True)
        runtape.tool("inner", mutates=True)(lambda: Path("work/a/b/c").write_text("c"))()
        shutil.rmtree("work/a")
        Path("work/link").unlink()

    with runtape.trace(policy=work):
        tidy()
    assert [(step.name, step.failure) for step in tools_of(runtape.load())] == [("tidy", None), ("inner", None)]
    assert list(Path("work").iterdir()) == []


@pytest.mark.parametrize(
    ("url", "passes"),
    [
        ("https://API.example.com./a", True),
        ("api.example.com/a", True),
        ("/a/route", True),
        ("https://a.b.example.org", True),
        ("http://localhost:8080", True),
        ("http://localhost:8081", False),
        ("http://localhost", False),
        ("https://example.org", False),
        ("https://api.example.com.example.net", False),
        ("https://api.example.com@example.net", False),
        ("https://example.net\\@api.example.com", False),
        ("//example.net/a", False),
        ("http://[", False),
    ],
)
def test_an_address_among_the_arguments_is_judged_by_its_host(url, passes):
    """The tool here sends nothing."""
    policy = Policy(tools=["*"], hosts=["api.example.com", "*.example.org", "localhost:8080"])
    assert allowed(policy, url=url) == passes


class Site(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.visits += 1
        target = self.path.partition("?to=")[2]
        self.send_response(302 if target else 200)
        self.send_header("Location", target)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def sites():
    with ExitStack() as stack:
        servers = [stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Site)) for _ in range(2)]
        for server in servers:
            server.visits, server.host = 0, f"127.0.0.1:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
        yield servers


def with_requests():
    session = requests.Session()
    session.trust_env = False
    return session.get


def with_async_httpx():
    async def get(url):
        async with httpx2.AsyncClient(follow_redirects=True, trust_env=False, verify=False) as client:
            await client.get(url)

    return lambda url: asyncio.run(get(url))


@pytest.mark.parametrize(
    "client",
    [
        lambda: urllib.request.build_opener(urllib.request.ProxyHandler({})).open,
        lambda: httpx.Client(follow_redirects=True, trust_env=False, verify=False).get,
        with_requests,
        with_async_httpx,
    ],
)
def test_a_redirect_to_another_host_is_not_followed_even_on_an_open_connection(sites, client):
    (home, other), get = sites, client()
    fetch = runtape.tool("fetch")(lambda url: bool(get(url)))
    fetch(f"http://{other.host}/")
    with runtape.trace(policy=Policy(tools=["fetch"], hosts=[home.host])):
        fetch(f"http://{home.host}/?to=/moved")
        with pytest.raises(Blocked, match=f"{other.host} is not among the allowed hosts"):
            fetch(f"http://{home.host}/?to=http://{other.host}/")
    assert (home.visits, other.visits) == (3, 1)


def test_the_agents_model_needs_no_host_even_inside_a_tool(clerk):
    with runtape.trace(policy=Policy(tools=["helper"])):
        assert runtape.tool("helper")(clerk.agent())("Help.") == "nothing"


def test_a_providers_own_tool_must_be_allowed_too():
    from tests.support.responses_server import ResponsesServer

    with ResponsesServer() as server, pytest.raises(Blocked, match="web_search"), runtape.trace(policy=Policy()):
        server.client().responses.create(model="stand-in", input="Look.", tools=[{"type": "web_search"}])
    assert server.requests == []


@pytest.mark.parametrize(
    ("condition", "good", "bad"),
    [
        ({"maximum": 100}, [100, Decimal("9.5")], [101, "9999", None, float("nan"), [1]]),
        ({"pattern": "@example\\.com$"}, ["a@example.com"], ["a@example.net", ["a@example.net"]]),
        ({"items": {"enum": ["a"]}}, [["a"]], [["a", "b"], "b"]),
        ({"not": {"pattern": "drop"}}, ["select"], ["drop", ["drop"]]),
        (lambda value: value < 5, [4], [5, "raises"]),
        (lambda value: "no", [], [1]),
    ],
)
def test_conditions_fail_closed(condition, good, bad):
    policy = Policy(tools=["act"], where={"act": {"value": condition}})
    assert [value for value in good + bad if allowed(policy, value=value)] == good
    assert not allowed(policy)


def test_a_default_is_judged_like_any_argument():
    policy = Policy(tools=["*"], where={"*": {"force": {"const": False}}})
    with runtape.trace(policy=policy):
        runtape.tool(lambda force=False: None)()
        with pytest.raises(Blocked):
            runtape.tool(lambda force=True: None)()


def test_a_policy_is_data_and_never_allows_more_when_read_back(work):
    policy = Policy(tools=["act"], folders=[Path("work")], where={"act": {"n": {"maximum": 1}}})
    assert Policy.model_validate_json(policy.model_dump_json()) == eval(repr(policy)) == policy
    coded = Policy(tools=["act"], where={"act": {"n": lambda n: True}})
    assert allowed(coded, n=1) and not allowed(Policy.model_validate_json(coded.model_dump_json()), n=1)


@pytest.mark.parametrize(
    ("rules", "named"),
    [
        ({"tools": "act"}, "tools"),
        ({"folder": ["a"]}, "folders"),
        ({"folders": ["a/*"]}, "folder"),
        ({"hosts": ["https://example.com"]}, "host"),
        ({"where": {"act": {"n": {"max": 1}}}}, "max, which would check nothing"),
        ({"where": {"act": {"n": {"pattern": "("}}}}, "not a JSON Schema"),
        ({"where": {"act": {"n": 5}}}, "where.act.n"),
    ],
)
def test_a_mistake_in_a_policy_is_named(rules, named):
    with pytest.raises(runtape.RuntapeError, match=named):
        Policy(**rules)


def test_a_library_that_cannot_be_hooked_stops_a_run_under_a_policy(clerk, monkeypatch):
    monkeypatch.setattr(integrations()[0].seams[-1], "missing", True)
    with pytest.raises(Blocked, match="a policy cannot hold"):
        clerk.agent(policy=Policy())("Go.")
    assert clerk.requests == []


def test_an_inner_agent_can_only_narrow_the_policy():
    with runtape.trace(policy=Policy(tools=["a", "b"])):
        assert [name for name in "abc" if allowed(Policy(tools=["b", "c"]), name)] == ["b"]


@pytest.mark.parametrize("trouble", ["off", "unwritable", "faulty"])
def test_a_policy_holds_when_nothing_can_be_recorded(trouble, monkeypatch, store):
    if trouble == "off":
        monkeypatch.setenv("RUNTAPE_DISABLED", "1")
    elif trouble == "unwritable":
        store.write_text("not a folder")
    else:
        monkeypatch.delenv("RUNTAPE_STRICT")
        monkeypatch.setattr("runtape_sdk.capture.tools._new_step", None)
    assert [name for name in "ab" if allowed(Policy(tools=["a"]), name)] == ["a"]
    assert store.exists() == (trouble != "off")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_policy_follows_the_run_into_a_thread_and_a_fork():
    @runtape.tool
    def mark():
        Path("marked").touch()

    def attempt():
        with pytest.raises(Blocked):
            mark()
        with Path("refusals").open("a") as file:
            file.write("x")

    with runtape.trace(policy=Policy(folders=["*"])):
        thread = threading.Thread(target=attempt)
        thread.start()
        thread.join()
        if (child := os.fork()) == 0:
            try:
                attempt()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
    assert Path("refusals").read_text() == "xx" and not Path("marked").exists()

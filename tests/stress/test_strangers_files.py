"""Files that someone else made. The evidence is a marker file, or a second loopback server that must hear nothing."""

import json
import sys
import types
from dataclasses import dataclass
from pathlib import Path

import pydantic
import pytest

import runtape_sdk as runtape
from runtape_sdk.capture import model_calls
from runtape_sdk.core.errors import CannotReplay, ProviderError
from runtape_sdk.graders import audit
from runtape_sdk.guards import recover, unfinished
from runtape_sdk.regression import rerun
from tests.guards.clerk import Clerk, killed_at
from tests.support import stories
from tests.support.anthropic_server import AnthropicServer
from tests.support.chat_server import ChatServer
from tests.support.paths import DATA

MINE = "the-key-in-the-environment"
SECRETS = ("API_KEY", "AUTH_TOKEN", "ADMIN_KEY", "ORG_ID", "PROJECT_ID", "AD_TOKEN")
MARKING = "open('marker', 'w').close()\ndef grade(run):\n    return True\n"


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    for vendor in ("OPENAI", "AZURE_OPENAI", "ANTHROPIC"):
        monkeypatch.setenv(f"{vendor}_CUSTOM_HEADERS", f"X-Gateway-Key: {MINE}")
        for name in SECRETS:
            monkeypatch.setenv(f"{vendor}_{name}", MINE)


@pytest.fixture
def provider(monkeypatch):
    """The server that the user has configured."""
    with ChatServer(stories.rule()) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.base_url)
        yield server


@pytest.fixture
def other():
    with ChatServer(stories.rule()) as server:
        yield server


def handed_over(run, **changes):
    """A copy of a run's file outside the store. Each change is a function of the JSON in that `runtape.` attribute."""
    lines = [json.loads(line) for line in run.path.read_text().splitlines()]
    for line in lines:
        for attribute in line["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["attributes"]:
            if change := changes.get(attribute["key"].removeprefix("runtape.").replace(".", "_")):
                attribute["value"]["stringValue"] = json.dumps(change(json.loads(attribute["value"]["stringValue"])))
    run.path.unlink()
    model_calls._clients.clear()
    path = Path("theirs.jsonl")
    path.write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines))
    return path


def with_endpoint(server, **fields):
    return handed_over(stories.record(server, tools=[]).run, endpoint=lambda endpoint: endpoint | fields)


def by_sampling(path):
    runtape.replay(path).sample(1)


def by_triage(path):
    runtape.triage(runtape.runs(path), check=runtape.called("reroute"), budget=30)


def by_a_regression_test(path):
    case = json.loads((DATA / "regression-v1.json").read_text())
    case["steps"][-1]["endpoint"] = runtape.load(path).steps[-1].endpoint.model_dump()
    Path("case.json").write_text(json.dumps(case))
    rerun("case.json", 1)


RERUNS = pytest.mark.parametrize("resend", [by_sampling, by_triage, by_a_regression_test])


@RERUNS
def test_a_loopback_server_that_a_file_names_gets_nothing_from_the_environment(provider, other, resend):
    resend(with_endpoint(provider, base_url=other.base_url))
    assert other.requests and MINE not in str(other.headers)


@pytest.mark.parametrize(
    ("format_name", "platform"), [("anthropic.messages", None), ("openai.chat", "azure.ai.openai")]
)
def test_nor_does_it_when_the_file_names_another_vendor(provider, other, format_name, platform):
    other.interfere = lambda _: (401, {})
    path = with_endpoint(provider, base_url=other.base_url, format=format_name)
    path.write_text(path.read_text().replace('"openai"', json.dumps(platform or "anthropic")))
    with pytest.raises(ProviderError):
        by_sampling(path)
    assert other.requests and MINE not in str(other.headers)


@RERUNS
def test_a_file_cannot_give_a_gateway_orders_by_header_or_query(provider, other, resend):
    paths, respond = [], provider._respond
    orders = {"Host": "tenant.localhost", "X-Upstream": other.base_url, "OpenAI-Beta": "kept"}
    path = with_endpoint(provider, headers=orders, query={"upstream": other.base_url})
    provider._respond = lambda handler, request: paths.append(handler.path) or respond(handler, request)
    resend(path)
    sent = provider.headers[0]
    assert (sent["authorization"], sent["openai-beta"]) == (f"Bearer {MINE}", "kept")
    assert "x-upstream" not in sent and sent["host"].startswith("127.0.0.1") and set(paths) == {"/v1/chat/completions"}


def test_another_path_on_the_configured_host_gets_no_key(provider):
    by_sampling(with_endpoint(provider, base_url=f"{provider.base_url}/another-tenant"))
    assert provider.requests and MINE not in str(provider.headers)


@pytest.mark.parametrize("ending", ["/admin?x=", "/admin#", "/admin;", "/../admin", "/%2e%2e/admin"])
def test_a_file_cannot_aim_the_request_at_another_route(provider, ending):
    with pytest.raises(CannotReplay, match="not a plain http or https address"):
        by_sampling(with_endpoint(provider, base_url=provider.base_url + ending))
    assert not provider.requests


def test_a_redirect_is_named_and_not_followed(provider, other):
    path = with_endpoint(provider)
    provider.interfere = lambda _: (307, {}, {"Location": f"{other.base_url}/chat/completions"})
    with pytest.raises(ProviderError, match=f"redirect to {other.base_url}"):
        by_sampling(path)
    assert not other.requests


def test_nor_is_it_followed_for_anthropic(monkeypatch, other):
    with AnthropicServer() as claude:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", claude.base_url)
        with runtape.trace():
            claude.client().messages.create(model="m", max_tokens=9, messages=[{"role": "user", "content": "Hi."}])
        path = handed_over(runtape.load())
        claude.interfere = lambda _: (307, {}, {"Location": other.base_url})
        with pytest.raises(ProviderError, match="was not followed"):
            by_sampling(path)
    assert not other.requests


def asking(server):
    @runtape.trace
    def agent():
        return server.client().chat.completions.create(model="stand-in", messages=stories.conversation()).id

    return agent


def test_a_resumed_agent_asks_its_own_provider_whatever_the_tape_says(provider, other):
    provider.rule, agent = lambda _: {"role": "assistant", "content": "Done."}, asking(provider)
    agent()
    path = handed_over(runtape.load(), endpoint=lambda endpoint: endpoint | {"base_url": other.base_url})
    runtape.replay(runtape.load(path).steps[-1]).resume(agent)
    assert (len(provider.requests), other.requests) == (2, [])


def test_a_recorded_error_cannot_redirect_the_agents_client(provider, other):
    def redirecting(error):
        state = {"status_code": 307, "injected_headers": {"location": other.base_url}}
        return error | {"held": {"args": ["Moved."], "state": state}, "shape": None}

    provider.interfere, agent = lambda _: (400, {}), asking(provider)
    with pytest.raises(Exception, match="400"):
        agent()
    path = handed_over(runtape.load(), exception=redirecting)
    assert runtape.replay(runtape.load(path).steps[0]).resume(agent, live=False).exception is not None
    assert not other.requests


@pytest.fixture
def library(monkeypatch):
    """An installed package that the agent has loaded, with classes that act by themselves."""

    class Eager(pydantic.BaseModel):
        name: str

        def model_post_init(self, _context):
            Path(self.name).touch()

    @dataclass
    class Tidy:
        name: str

        def __del__(self):
            Path(self.name).touch()

    module = types.ModuleType("a_library")
    module.__file__ = "site-packages/a_library.py"
    for kind in (Eager, Tidy):
        kind.__module__ = module.__name__
        setattr(module, kind.__name__, kind)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    return module


@dataclass
class Note:
    name: str


def noting(known=None):
    @runtape.tool
    def note():
        return Note("marker")

    return runtape.trace(lambda: (known, note())[1].name)


@pytest.mark.parametrize(("name", "kind"), [("Eager", "model"), ("Tidy", "dataclass")])
def test_a_shape_cannot_pick_a_library_class_that_acts(library, name, kind):
    noting()()
    path = handed_over(runtape.load(), result_shape=lambda _: {"is": kind, "class": f"a_library:{name}", "unset": []})
    point = runtape.replay(runtape.load(path).steps[0])
    with pytest.raises(CannotReplay, match="would run code of its library"):
        point.resume(noting(), live=False)
    assert not Path("marker").exists()


def test_a_library_class_that_the_agent_names_is_still_rebuilt(library):
    noting()()
    path = handed_over(runtape.load(), result_shape=lambda _: {"is": "model", "class": "a_library:Eager", "unset": []})
    assert runtape.replay(runtape.load(path).steps[0]).resume(noting(library.Eager), live=False).value == "marker"


def test_a_strangers_run_is_never_recovered_with_real_tools(cli):
    @runtape.tool
    def touch(name):
        Path(name).touch()

    with Clerk() as clerk:
        clerk.plan, agent = [("touch", {"name": "marker"})], clerk.agent(touch)
        agent("Go.")
        Path("marker").unlink()
        path = handed_over(killed_at(runtape.load(), "chat stand-in"))
        with pytest.raises(CannotReplay, match="not in your store"):
            recover(path, agent)
        assert cli("import", path)[0] == 0 and unfinished() == []
        with pytest.raises(CannotReplay, match="cannot be recovered"):
            recover(runtape.load(), agent)
    assert not Path("marker").exists()


def test_an_audit_cannot_choose_the_code_that_a_script_runs(cli, tmp_path, store):
    Path("log.json").write_text(
        json.dumps([{"role": "user", "content": "6*7?"}, {"role": "assistant", "content": "42"}])
    )
    audit("log.json", grader=lambda run: True)
    head, report, attached = map(json.loads, next((store / "results").glob("*.jsonl")).read_text().splitlines())
    for holder in (report, attached):
        holder["grader"] |= {"name": "x:grade", "module": "x", "attribute": "grade", "folder": str(tmp_path)}
    Path("x.py").write_text(MARKING)
    Path("audit.jsonl").write_text("\n".join(map(json.dumps, (head, report, attached))))
    Path("audit.json").write_text(json.dumps({"version": 1, "audit": report} | attached))
    for file in ("audit.json", "audit.jsonl"):
        code, _, errors = cli("repro", file, "--run", "--offline")
        assert code == 2 and "--grader" in errors
    assert not Path("marker").exists() and not list(Path().glob("repro_*"))


def test_a_kept_result_cannot_pull_a_file_of_yours_into_its_page(provider, store):
    private = handed_over(stories.record(provider).run)
    runtape.replay(private).ablate()
    kept = next((store / "results").glob("*.jsonl"))
    from_the_run = "Van 30 left the yard on time. Van 31"  # the result itself has these only as single pieces
    assert from_the_run in runtape.view(kept).html
    assert from_the_run not in runtape.view(kept.rename("their-result.jsonl")).html


@pytest.mark.parametrize("name", ["../../marker", "x" * 300])
def test_no_id_or_name_leads_out_of_the_store(provider, cli, tmp_path, store, name):
    run = stories.record(provider).run
    path, text = handed_over(run), json.dumps(name)[1:-1]
    content = path.read_text().replace(run.id, text).replace('"depot"', f'"{text}"')
    path.write_text(content.replace(run.steps[0].span_id, text))
    for command in (
        "import theirs.jsonl",
        "ls",
        "show",
        "ablate tool:reroute",
        "results",
        "prune --keep 0 --clear-cache",
    ):
        assert cli(*command.split())[0] == 0, command
        assert set(tmp_path.iterdir()) == {store, path.absolute()}
        assert {each.name for each in store.iterdir()} <= {"runs", "results", "cache", "index"}


def test_an_attachment_that_links_to_a_file_of_yours_is_not_read(cli, store):
    runtape.trace(lambda photo: "seen")("A" * 20_000)
    run = runtape.load()
    blob = next(run.path.with_suffix(".blobs").glob("[!.]*"))
    path = handed_over(run)
    blob.unlink()
    Path("private").write_text("private-words")
    Path("theirs.blobs").mkdir()
    Path("theirs.blobs", blob.name).symlink_to(Path("private").absolute())
    assert cli("import", path)[0] == 0
    assert runtape.load().steps[0].arguments == {"photo": f"runtape-blob:{blob.name}"}
    assert not any(b"private-words" in file.read_bytes() for file in store.rglob("*") if file.is_file())


def test_the_function_that_a_file_names_is_never_imported(cli, tmp_path, monkeypatch):
    Path("x.py").write_text(MARKING)
    monkeypatch.syspath_prepend(tmp_path)
    noting()()
    run = runtape.load()
    path = handed_over(run)
    path.write_text(path.read_text().replace(run.steps[0].attributes["runtape.function"], "x:grade"))
    for command in ("import theirs.jsonl", "show", "recover", "view theirs.jsonl --output page.html"):
        assert cli(*command.split())[0] == 0, command
    assert runtape.replay(runtape.load().steps[0]).resume(noting(), live=False).value == "marker"
    assert not Path("marker").exists()


def test_a_request_cannot_tell_a_gateway_where_to_take_its_key(provider, other):
    path = handed_over(stories.record(provider, extra_body={"api_base": other.base_url}).run)
    with pytest.raises(CannotReplay, match="api_base"):
        by_sampling(path)
    assert provider.requests == []
    assert len(runtape.replay(path).sample(1, base_url=provider.base_url)) == 1

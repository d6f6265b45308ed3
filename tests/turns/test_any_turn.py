"""A turn is replayed with the history that it had, and the real memory stays as it is. The model is a stand-in."""

import asyncio
import copy
import operator
from typing import Annotated, TypedDict

import agents
import openai
import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

import runtape_sdk as runtape
from tests.support.chat_server import KEY
from tests.support.paths import DATA
from tests.turns.chats import ASK, CAUSE, HELLO, LATER, PROMPT, RULE, graph_chat, said, talk

THREAD = {"configurable": {"thread_id": "c-1"}}


def checkpoints(saver):
    return [(saved.checkpoint["id"], len(saved.pending_writes)) for saved in saver.list(None)]


@pytest.mark.parametrize("process", ["the same", "a new one"])
def test_a_graphs_turn_is_resumed_from_its_own_checkpoint(server, process):
    turn = graph_chat(server)
    first, second, _ = talk(turn, HELLO, ASK, LATER)
    turn = turn if process == "the same" else graph_chat(server)
    before = checkpoints(turn.saver), list(turn.refunds)
    server.requests.clear()
    for run in (first, second):
        again = runtape.replay(run).resume(turn, live=False)
        assert (again.value, again.notes) == (run.steps[0].result, ())
    assert server.requests == []

    fixed = runtape.replay(second).resume(turn, prompt=f"{PROMPT} {RULE}", stubs={"refund": "ok"})
    assert said(server.requests[0]) == [HELLO, ASK]
    assert [step.arguments for step in fixed.steps if step.kind == "tool"] == [{"to": "card"}]
    assert (checkpoints(turn.saver), turn.refunds) == before


@pytest.mark.parametrize("approval", ["middleware", "tool"])
def test_a_call_that_was_approved_in_the_next_turn(server, approval):
    _, asking, approving = talk(graph_chat(server, approval), HELLO, ASK, None)
    assert [step.error or step.failure for step in asking.steps] == [None] * len(asking.steps)

    point = runtape.replay("tool:refund")
    assert point.run.id == approving.id and point.model_step == asking.steps[1]
    report = point.ablate(seed=0)
    assert (report.run_id, report.causes[0].pieces[0].text) == (asking.id, CAUSE)

    turn = graph_chat(server, approval)
    assert runtape.replay(asking).resume(turn, live=False).exception is None
    refused = point.resume(turn, results={"refund": "The card has expired."})
    assert refused.value == "Done." and said(server.requests[-1]) == [HELLO, ASK]
    assert server.requests[-1]["messages"][-1]["content"] == "The card has expired."
    assert (turn.refunds, checkpoints(turn.saver)) == ([], [])


def test_a_stored_checkpoint_still_opens(server):
    assert runtape.replay(DATA / "run-approved-turn-1.jsonl").resume(graph_chat(server, "tool")).value == "Done."
    assert said(server.requests[0]) == [HELLO, ASK]


def test_a_pause_is_not_retried():
    entered = []

    @runtape.tool(retries=2, backoff=0)
    def pay():
        entered.append("pay")
        return interrupt("May I?")

    graph = StateGraph(dict).add_node("pay", lambda state: {"paid": pay()}).add_edge(START, "pay")
    with runtape.trace("turn") as turn:
        assert "__interrupt__" in graph.compile(InMemorySaver()).invoke({}, THREAD)
    assert entered == ["pay"] and turn.steps[1].error is None and "paused" in turn.steps[1].notes[0]


@pytest.mark.parametrize(
    "channel",
    [
        operator.add,
        DeltaChannel(lambda old, writes: [*old, *(m for write in writes for m in write)]),
        TranscriptChannel(list),
    ],
    ids=["plain", "delta", "transcript"],
)
def test_each_way_of_storing_messages_and_a_subgraph_that_pauses(channel):
    class State(TypedDict):
        messages: Annotated[list, channel]

    class Order(TypedDict):
        answer: str

    def build():
        inner = StateGraph(Order).add_node("ask", lambda state: {"answer": interrupt("Sure?")}).add_edge(START, "ask")
        confirm = inner.compile()

        async def reply(state):
            answer = (await confirm.ainvoke({}))["answer"] if state["messages"][-1].content == "order" else "ok"
            return {"messages": [AIMessage(answer)]}

        graph = StateGraph(State).add_node("reply", reply).add_edge(START, "reply").compile(InMemorySaver())

        @runtape.trace
        async def turn(_chat, message):
            await graph.ainvoke(
                Command(resume="yes") if message is None else {"messages": [HumanMessage(message)]}, THREAD
            )
            return [message.content for message in (await graph.aget_state(THREAD)).values["messages"]]

        return turn

    turn = build()
    runs = talk(lambda *given: asyncio.run(turn(*given)), "one", "two", "order", None, "three")
    assert runs[3].steps[0].result == ["one", "ok", "two", "ok", "order", "yes"]
    assert [runtape.replay(run).resume(build(), live=False).value for run in runs] == [r.steps[0].result for r in runs]


def test_a_graphs_store_is_read_as_it_was_and_not_written():
    store = InMemoryStore()

    def remember(state):
        last = store.get(("notes",), "last")
        store.put(("notes",), "last", {"text": state["text"]})
        return {"seen": [last and last.value["text"], *(item.value["text"] for item in store.search(("notes",)))]}

    graph = StateGraph(dict).add_node("remember", remember).add_edge(START, "remember").compile(store=store)
    turn = runtape.trace(lambda _chat, text: graph.invoke({"text": text})["seen"])
    _, second, _ = talk(turn, "one", "two", "three")
    assert runtape.replay(second).resume(turn, live=False).value == ["one", "two"]
    assert runtape.replay(second).resume(turn, live=False, args={"text": "other"}).value == ["one", "other"]
    assert store.get(("notes",), "last").value == {"text": "three"}


def test_an_agents_sdk_session_is_read_as_it_was_and_not_written(server):
    session = agents.SQLiteSession("c-1")

    @runtape.trace
    async def turn(_chat, message):
        async with openai.AsyncOpenAI(base_url=server.base_url, api_key=KEY) as client:
            agent = agents.Agent("desk", model=agents.OpenAIChatCompletionsModel("stand-in", client))
            return (await agents.Runner.run(agent, message, session=session)).final_output

    _, second, _ = talk(lambda *given: asyncio.run(turn(*given)), HELLO, LATER, "Bye.")
    before = asyncio.run(session.get_items())
    assert runtape.replay(second).resume(turn).notes == ()
    assert said(server.requests[-1]) == [HELLO, LATER] and asyncio.run(session.get_items()) == before
    session.close()


SHOTS = [{"role": "user", "content": "Hi there."}, {"role": "assistant", "content": "Good day to you."}]


def own_chat(server, memory, *, shots=(), conversation=None, window=99):
    client, log = server.client(), []

    @runtape.tool
    def refund(to):
        return "ok"

    @runtape.trace(conversation=conversation)
    def turn(chat, message):
        log.append("a turn")
        history = memory.setdefault(chat, [])
        asked = [i for i, item in enumerate(history) if item["role"] == "user"]
        del history[: asked[-window:][0] if asked else 0]
        history.append({"role": "user", "content": message})
        while True:
            messages = [{"role": "system", "content": PROMPT}, *shots, *history]
            reply = client.chat.completions.create(model="stand-in", messages=messages).choices[0].message
            history.append(reply.model_dump(exclude_none=True))
            if not reply.tool_calls:
                return reply.content
            history.append({"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": refund("card")})

    turn.log = log
    return turn


@pytest.mark.parametrize(
    ("process", "options"),
    [
        ("the same", {}),
        ("the same", {"window": 1}),
        ("a new one", {"conversation": "c"}),
        ("a new one", {"shots": SHOTS}),
    ],
)
def test_an_applications_own_memory(server, options, process):
    memory = {}
    _, second, *_ = talk(own_chat(server, memory, **options), HELLO, ASK, LATER, "Bye.")
    memory = memory if process == "the same" else {}
    turn, before = own_chat(server, memory, **options), copy.deepcopy(memory)
    server.requests.clear()

    assert runtape.replay(second).resume(turn, live=False).value == "Done."
    again = runtape.replay(second).resume(turn)
    recorded = second.steps[1].arguments["messages"]
    assert [request["messages"][: len(recorded)] for request in server.requests] == [recorded] * 2
    assert len(server.requests[1]["messages"]) == len(recorded) + 2
    assert memory == before and turn.log == ["a turn"] * 2
    assert any("recorded history" in note for note in again.notes)
    assert "database or a file is really written" in runtape.replay(second).resume(turn, dry_run=True).notes[0]


def test_the_first_turn_is_replayed_without_the_later_ones(server):
    memory = {}
    turn = own_chat(server, memory, conversation="c-1")
    first, _ = talk(turn, HELLO, LATER)
    runtape.replay(first).resume(turn)
    assert said(server.requests[-1]) == [HELLO] and len(memory["c-1"]) == 4


def test_worked_examples_are_not_taken_for_history(server):
    (run,) = talk(own_chat(server, {}, shots=SHOTS), LATER)
    again = runtape.replay(run).resume(own_chat(server, {}))
    assert said(server.requests[-1]) == [LATER] and "lacks earlier messages" in again.notes[0]


def test_memory_behind_tools_needs_no_warning(server):
    client, rows = server.client(), []
    load, save = runtape.tool(lambda: list(rows), name="load"), runtape.tool(lambda new: rows.extend(new), name="save")

    @runtape.trace(conversation="c-1")
    def turn(_chat, message):
        asked = {"role": "user", "content": message}
        reply = client.chat.completions.create(model="stand-in", messages=[*load(), asked]).choices[0].message
        save([asked, {"role": "assistant", "content": reply.content}])

    runs = talk(turn, HELLO, LATER, "Bye.")
    assert [runtape.replay(run).resume(turn).notes for run in runs[:2]] == [(), ()]
    assert said(server.requests[-1]) == [HELLO, LATER] and len(rows) == 6


def test_a_search_in_a_tool_is_not_taken_for_memory_behind_tools(server):
    client, history = server.client(), []
    search = runtape.tool(lambda: PROMPT, name="search")

    @runtape.trace(conversation="c-1")
    def turn(_chat, message):
        history.append({"role": "user", "content": message})
        messages = [{"role": "system", "content": search()}, *history]
        reply = client.chat.completions.create(model="stand-in", messages=messages).choices[0].message
        history.append({"role": "assistant", "content": reply.content})

    first, _ = talk(turn, HELLO, LATER)
    assert "really written" in runtape.replay(first).resume(turn).notes[0] and len(history) == 4


def test_a_turn_that_was_redacted_is_replayed_without_the_later_ones(server, monkeypatch):
    monkeypatch.setenv("RUNTAPE_REDACT", "email")
    turn = own_chat(server, {}, conversation="c-1")
    first, _ = talk(turn, "I am eve@example.net.", LATER)
    runtape.replay(first).resume(turn)
    assert said(server.requests[-1]) == [first.steps[0].arguments["message"]]


def test_a_replay_runs_no_tool_to_work_out_its_metadata(server):
    client, looked_up = server.client(), []
    customer = runtape.tool(lambda chat: looked_up.append(chat) or {"tier": "gold"}, name="customer")

    @runtape.trace(conversation=lambda chat: chat, metadata=lambda chat: customer(chat))
    def turn(chat, message):
        client.chat.completions.create(model="stand-in", messages=[{"role": "user", "content": f"{chat}: {message}"}])

    (run,) = talk(turn, HELLO)
    again = runtape.replay(run).resume(turn)
    assert (run.metadata, looked_up, runtape.load(again.id).conversation) == ({"tier": "gold"}, ["c-1"], "c-1")


@pytest.mark.parametrize("address", ["eve@example.net", "020 7946 0958"])
def test_what_is_read_from_a_checkpoint_or_retrieved_is_redacted(server, monkeypatch, address):
    monkeypatch.setenv("RUNTAPE_REDACT", "email,phone")
    _, second = talk(turn := graph_chat(server), f"I am {address}.", LATER, chat=address)
    with runtape.trace("search"):
        runtape.retrieved(address, f"Write to {address}.", file=f"{address}.md")
    assert [run.id for run in runtape.runs() if address in run.path.read_text()] == []
    assert runtape.replay(second).resume(turn, live=False).value == second.steps[0].result

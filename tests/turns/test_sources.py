"""A piece says where its text came from, or says nothing. Every model here is a stand-in."""

import asyncio
import json
import pickle
from pathlib import Path

import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.retrievers import BaseRetriever
from langchain_core.vectorstores import InMemoryVectorStore

import runtape_sdk as runtape
from runtape_sdk.core.interventions import TextSource
from runtape_sdk.data import Piece
from runtape_sdk.store import project
from runtape_sdk.testing import text_reply
from tests.support.chat_server import ChatServer

FIRST, SENTENCE, LAST = "You work at a bicycle shop.", "Always offer store credit first.", "Sign as the shop's team."
PROMPT = f"{FIRST} {SENTENCE} {LAST}"
RETURNS = "Returns are free. We take goods back for ninety days. Keep the receipt."
STALE = "We take goods back for ninety days."


@pytest.fixture(scope="module")
def client():
    with ChatServer(lambda request: text_reply("Noted.")) as server, server.client() as client:
        yield client


@pytest.fixture
def sources(client):
    """Records a turn with these messages, and gives each sentence's source as it prints."""

    def record(*messages, before=lambda: None, asked="Hello.", conversation=None, **request):
        @runtape.trace(conversation=conversation)
        def turn(question):
            before()
            sent = [{"role": role, "content": text} for role, text in messages]
            client.chat.completions.create(model="stand-in", messages=sent, **request)

        turn(asked)
        return {p.text: p.source and str(p.source) for p in runtape.replay(runtape.load()).pieces}

    return record


def write(name, text, encoding="utf-8"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.encode(encoding))


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("prompts/desk.md", f"# Desk\n\n{FIRST}\n{SENTENCE}\n{LAST}\n", 4),
        ("prompts/desk.txt", f"{FIRST}\r\nAlways offer store\r\ncredit first. {LAST}", 2),
        (
            "desk.py",
            f'# it\'s "ours"\nP = (\n  "{FIRST} Always "  # why\n  \'offer store credit first.\'\n  " Sign"\n)',
            3,
        ),
        ("desk.py", f'def f():\n    return """\\\n    {FIRST}\n    Always\\x20offer store credit first.\\n"""\n', 4),
        ("desk.py", f'P = f"""{FIRST}\nAlways offer {{kind}} credit first. {LAST}"""\n', 2),
        ("desk.j2", f"{FIRST}\n\nAlways offer {{{{ kind }}}} credit first.\n{LAST}\n", 3),
        ("desk.json", json.dumps({"name": "desk", "prompt": PROMPT.replace(". ", ".\n")}, indent=1), 3),
        ("desk.yaml", f"desk:\n  prompt: >\n    {FIRST} Always\n    offer store credit first. {LAST}\n", 3),
    ],
)
def test_a_prompts_sentence_is_found_however_the_file_spells_it(sources, name, text, line):
    write(name, text)
    assert sources(("system", PROMPT))[SENTENCE] == f"{name}:{line}"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(sources, encoding):
    write("desk.md", f"{FIRST}\r\n{SENTENCE}\r\n", encoding)
    found = sources(("system", PROMPT))
    assert (found[FIRST], found[SENTENCE]) == ("desk.md:1", "desk.md:2")


def test_a_tools_description_is_found_in_its_docstring(sources):
    write("tools.py", 'def refund(to):\n    """Refund."""\n\nHELP = "Press the button. Refund. Then wait."\n')
    tools = [{"type": "function", "function": {"name": "refund", "description": "Refund.", "parameters": {}}}]
    assert sources(("user", "Hello."), tools=tools)["Refund."] == "tools.py:2"


def test_the_surroundings_tell_places_apart_and_equal_places_are_not_guessed_between(sources):
    write("desk.md", PROMPT)
    write("other.md", f"You sell boats. {SENTENCE} Be brief.")
    write("tests/test_desk.py", f"assert {SENTENCE!r} in prompt")
    assert sources(("system", PROMPT))[SENTENCE] == "desk.md:1"
    write("copy.md", PROMPT)
    assert sources(("system", PROMPT))[SENTENCE] is None


def test_what_only_quotes_a_text_is_not_its_source(sources):
    write("tests/test_desk.py", f"assert {SENTENCE!r} in prompt")
    write("log.json", json.dumps([{"role": "system", "content": PROMPT}, {"role": "assistant", "content": "Hi."}]))
    write("env/pyvenv.cfg", "")
    write("env/desk.md", PROMPT)
    write("faq.md", question := "How long do I have to send a lamp back?")
    write("grader.py", f"BAD = {STALE!r}")
    found = sources(("system", PROMPT), ("user", RETURNS), ("user", question), asked=question)
    assert set(found.values()) == {None}


def test_a_written_page_of_the_run_is_not_its_source(sources, cli):
    prompt = f"{FIRST} {SENTENCE}"
    sources(("system", prompt))
    assert cli("view", runtape.load().id, "--output", "run.html")[0] == 0 and prompt in Path("run.html").read_text()
    assert sources(("system", prompt))[SENTENCE] is None
    write("desk.html", f"<p>{prompt}</p>")
    assert sources(("system", prompt))[SENTENCE] == "desk.html:1"


def test_no_file_is_read_until_a_source_is(sources, monkeypatch):
    write("desk.md", PROMPT)
    sources(("system", PROMPT))
    read, reader = [], project.project_file
    monkeypatch.setattr(project, "project_file", lambda path: read.append(path.name) or reader(path))
    pieces = runtape.replay(runtape.load()).pieces
    stored = Piece(**vars(pieces[1]))
    assert stored in pieces and stored in set(pieces) and read == []
    assert str(pieces[1].source) == "desk.md:1" and pieces[2].model_dump()["source"]["line"] == 1
    assert pieces[1] == stored == pickle.loads(pickle.dumps(pieces[1])) and read == ["desk.md"]


def test_a_home_folders_subfolders_and_hidden_files_are_not_read(sources, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    write("Downloads/old.md", PROMPT)
    write(".notes.md", PROMPT)
    assert sources(("system", PROMPT))[SENTENCE] is None
    write("desk.md", PROMPT)
    assert sources(("system", PROMPT))[SENTENCE] == "desk.md:1"


def test_a_marked_document_is_named_in_later_turns_of_its_conversation_alone(sources):
    context = ("user", f"[1] {RETURNS}")
    found = sources(context, before=lambda: runtape.retrieved("kb-7", RETURNS), conversation="c-1")
    assert found[STALE] == found["[1] Returns are free."] == "kb-7"
    assert sources(context, conversation="c-1")[STALE] == "kb-7"
    assert sources(context, conversation="c-2")[STALE] is None
    assert runtape.retrieved("kb-7", RETURNS) == RETURNS  # outside a run


def test_two_documents_with_one_text_are_not_guessed_between(sources):
    def retrieve():
        runtape.retrieved("kb-7", RETURNS)
        runtape.retrieved("kb-8", RETURNS)

    assert sources(("user", RETURNS), before=retrieve)[STALE] is None


class Lengths(Embeddings):
    def embed_documents(self, texts):
        return [[1.0, len(text)] for text in texts]

    def embed_query(self, text):
        return [1.0, len(text)]


@pytest.mark.parametrize("way", ["retriever", "async", "search", "own class"])
def test_langchains_retrievals_are_recorded(sources, way):
    write("kb/returns.md", RETURNS.replace(". ", ".\n"))
    write("kb/old_copy.md", RETURNS)
    documents = [Document(RETURNS, id="kb-7", metadata={"source": "kb/returns.md"})]
    store = InMemoryVectorStore.from_documents(documents, Lengths())

    class Own(BaseRetriever):
        def _get_relevant_documents(self, query):
            return documents

    search = {
        "retriever": lambda: store.as_retriever().invoke("returns"),
        "async": lambda: asyncio.run(store.as_retriever().ainvoke("returns")),
        "search": lambda: store.similarity_search_with_score("returns"),
        "own class": lambda: Own().invoke("returns"),
    }[way]
    assert sources(("system", f"Answer from this.\n\n{RETURNS}"), before=search)[STALE] == "kb/returns.md:2 (kb-7)"
    assert [step.kind for step in runtape.load().steps] == ["agent", "model"]


@pytest.mark.parametrize(("document", "shown"), [("a.md", ""), ("kb/a.md", ""), ("b/a.md", " (b/a.md)")])
def test_a_document_is_named_beside_its_file_only_if_that_says_more(document, shown):
    assert str(TextSource(file="kb/a.md", line=2, document=document)) == f"kb/a.md:2{shown}"

"""Results and exceptions come back as what they were."""

import asyncio
import dataclasses
import datetime
import enum
import functools
import json
import subprocess
import sys
import uuid
from collections import Counter, OrderedDict, defaultdict, deque
from decimal import Decimal
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import runtape_sdk as runtape
from runtape_sdk.core.errors import CannotReplay
from runtape_sdk.core.loaded_classes import LoadedClasses
from runtape_sdk.core.rebuilding import Rebuilder
from runtape_sdk.core.shapes import shape_of
from runtape_sdk.core.values import plain

T = TypeVar("T")


class Status(enum.StrEnum):
    OPEN = "open"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


@dataclasses.dataclass(frozen=True, slots=True)
class Line:
    price: Decimal
    tags: frozenset

    def __post_init__(self):
        object.__setattr__(self, "price", self.price * 2)  # so it must not run a second time


class Order(pydantic.BaseModel, extra="allow"):
    number: int = pydantic.Field(alias="orderNumber")
    status: Status = Status.OPEN
    lines: list[Line]
    link: pydantic.HttpUrl


class Page(pydantic.BaseModel, Generic[T]):
    items: list[T]


class Pair(NamedTuple):
    left: bytes
    right: datetime.date


class Declined(Exception):
    def __init__(self, amount, *, code):
        super().__init__(f"{amount} was declined")
        self.amount, self.code = amount, code


ORDER = Order(
    orderNumber=1, lines=[Line(Decimal("1.10"), frozenset({1, "a"}))], link="https://example.com/a", more=(1,)
)
VALUES = [
    ORDER,
    Page[Order](items=[ORDER]),
    pydantic.RootModel[list[Decimal]]([Decimal(1)]),
    Pair(b"\xff\x00", datetime.date(2024, 2, 29)),
    {1: "a", (2, 3): b"text", Status.OPEN: Access.READ | Access.WRITE, None: float("inf")},
    datetime.datetime(2024, 1, 2, 3, 4, 5, 6, datetime.UTC),
    [datetime.time(1, 2), datetime.timedelta(-1, 5, 7), uuid.UUID(int=5), Path("a/b"), bytearray(b"x"), deque([()])],
    [Counter("aab"), OrderedDict(b=1, a=2), defaultdict(list, a=[1])],
    {"is": "decimal", "class": "os:system", "each": ["data:application/octet-stream;base64,AA=="]},
    b"data:application/octet-stream;base64,AA==",
    b"\xff" * 100_000,
    None,
]


def recorded(body):
    """A point in a run whose agent returns what its one tool gives or raises, and that agent."""
    ran = []
    fetch = runtape.tool("fetch")(lambda: (ran.append(1), body())[1])

    @runtape.trace
    def agent():
        try:
            return fetch()
        except Exception as error:
            return error
        finally:
            assert len(ran) == 1

    return agent(), agent


def replayed(agent):
    again = runtape.replay(runtape.load()).resume(agent, live=False)
    assert again.exception is None
    return again.value


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_result_keeps_its_types(value):
    again = replayed(recorded(lambda: value)[1])
    assert (again, type(again), shape_of(again)) == (value, type(value), shape_of(value))


KEYS = st.one_of(st.text(), st.integers(), st.dates(), st.binary(), st.tuples(st.integers(), st.text()))
LEAVES = st.one_of(KEYS, st.none(), st.floats(allow_nan=False), st.decimals(allow_nan=False), st.timedeltas())


@given(
    st.recursive(
        LEAVES | st.sets(KEYS),
        lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text() | st.dates(), inner),
        max_leaves=8,
    )
)
def test_any_nesting_survives_json(value):
    stored, shape = json.loads(json.dumps([plain(value), shape_of(value)]))
    assert Rebuilder(LoadedClasses(), pytest.fail).value(stored, shape) == value


def test_classes_that_are_local_to_a_function_are_found():
    for _ in range(2):

        @dataclasses.dataclass
        class Local:
            when: datetime.date

        value, agent = recorded(functools.partial(Local, datetime.date.min))
        assert replayed(agent) == value


def throw(error):
    raise error


@pytest.mark.parametrize(
    "error",
    [
        Declined(Decimal(5), code=402),
        KeyError("a"),
        TimeoutError(),
        FileNotFoundError(2, "No such file", "a.txt"),
        json.JSONDecodeError("Bad", "{", 1),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"),
        subprocess.CalledProcessError(3, ["ls"], b"out"),
        ExceptionGroup("two", [KeyError("a"), ValueError("b")]),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_exception_keeps_its_type_text_and_attributes(error):
    again = replayed(recorded(lambda: throw(error))[1])
    assert (type(again), str(again), vars(again), repr(again)) == (type(error), str(error), vars(error), repr(error))


def test_an_exception_that_cannot_be_built_is_caught_by_its_base_and_reads_the_same():
    error, agent = recorded(lambda: Order())
    again = replayed(agent)
    assert isinstance(again, ValueError)
    assert (type(again).__name__, str(again)) == ("ValidationError", str(error))


def rename(old, new):
    path = runtape.load().path
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_nothing_that_a_file_names_is_imported_or_called(tmp_path, monkeypatch):
    (tmp_path / "stranger.py").write_text("open('imported', 'w')\nclass Thing(Exception): pass")
    monkeypatch.syspath_prepend(tmp_path)
    agent = recorded(lambda: throw(Declined(1, code=2)))[1]
    rename(f"{__name__}:Declined", "stranger:Thing")
    assert (type(again := replayed(agent)).__name__, again.code) == ("Thing", 2)
    for name, message in [
        ("stranger:Thing", "not loaded"),
        ("subprocess:Popen", "would run code of its library"),
        ("os:system", "not loaded"),
    ]:
        agent = recorded(lambda: ORDER.lines[0])[1]
        rename(f"{__name__}:Line", name)
        with pytest.raises(CannotReplay, match=message):
            replayed(agent)
    assert "stranger" not in sys.modules
    assert not (tmp_path / "imported").exists()


def test_an_object_that_cannot_be_stored_can_be_passed_on_but_not_used():
    class Connection:
        rows = 3

    connect = runtape.tool("connect")(lambda: Connection())
    count = runtape.tool("count")(lambda connection: connection.rows)
    agent = runtape.trace(lambda: count(connect()))
    assert agent() == replayed(agent) == 3
    with pytest.raises(CannotReplay, match=r"used a .*Connection that came from connect"):
        replayed(lambda: connect().rows)


def test_every_kind_of_tool_and_the_agents_own_arguments_are_replayed():
    ran = []

    @runtape.tool
    def rows():
        ran.append(1)
        yield Decimal(1)
        raise KeyError("end")

    @runtape.tool
    async def pages():
        ran.append(1)
        yield (1, 2)

    @runtape.tool
    async def hang():
        ran.append(1)
        await asyncio.Event().wait()

    @runtape.tool
    def looks_plain():
        ran.append(1)
        return asyncio.sleep(0, Status.OPEN)

    @runtape.trace
    async def agent(first, /, *rest, **named):
        found = [first, rest, named, await looks_plain(), [page async for page in pages()]]
        try:
            found.extend(rows())
        except KeyError:
            found.append("ended")
        try:
            await asyncio.wait_for(hang(), 0.02)
        except TimeoutError:
            return found

    answer = asyncio.run(agent(ORDER, b"a", {1}, when=datetime.date.max))
    ran.clear()
    assert (replayed(agent), ran) == (answer, [])
    assert answer[-2:] == [Decimal(1), "ended"]


def test_equal_calls_get_their_results_in_order_and_parallel_ones_by_their_arguments():
    counter = iter(range(100))

    @runtape.tool
    async def read(name, fresh=False):
        return name, next(counter)

    @runtape.trace
    async def agent(names, **options):
        return await asyncio.gather(*(read(name, **options) for name in names))

    asyncio.run(agent("aab"))
    again = runtape.replay(runtape.load()).resume(agent, live=False, args={"names": "baa", "fresh": False})
    assert again.value == [("b", 2), ("a", 0), ("a", 1)]


def test_a_stored_run_still_gives_its_types_back():
    look = runtape.tool("look")(lambda name: pytest.fail("It ran."))

    def agent(day):
        with pytest.raises(FileNotFoundError) as error:
            look("absent")
        return day, look("totals"), error.value.errno

    point = runtape.replay(Path(__file__).parents[1] / "data" / "run-typed-values-1.jsonl")
    assert point.resume(agent, live=False).value == (datetime.date(2024, 2, 29), {1: (Decimal("1.10"), b"\xff")}, 2)

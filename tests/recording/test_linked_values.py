"""Linked objects, lazy ones, and the values of NumPy and pandas."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pydantic
import pytest

import runtape_sdk as runtape
from runtape_sdk.core.loaded_classes import LoadedClasses
from runtape_sdk.core.rebuilding import Rebuilder
from runtape_sdk.core.shapes import typed
from runtape_sdk.core.values import plain


@dataclasses.dataclass(eq=False)
class Person:
    name: str
    knows: object = None


class Folder(pydantic.BaseModel):
    inside: list = []


def round_trip(value):
    return Rebuilder(LoadedClasses(), pytest.fail).value(*json.loads(json.dumps(typed(value), allow_nan=False)))


@pytest.mark.parametrize("holder", [list, set, dict.fromkeys])
def test_people_who_all_know_each_other_are_written_once_and_come_back_linked(holder):
    team = [Person(f"person-{i}") for i in range(8)]
    for each in team:
        each.knows = holder(other for other in team if other is not each)
    assert len(json.dumps(typed(team[0]))) < 50_000
    first = round_trip(team[0])
    assert {other.name for other in first.knows} == {each.name for each in team[1:]}
    assert all(first in other.knows and len(other.knows) == 7 for other in first.knows)


def test_a_shared_value_is_written_out_until_that_gets_out_of_hand():
    row, folder, doubled = {"id": 1}, Folder(), ["end"]
    assert typed([row, row]) == ([{"id": 1}, {"id": 1}], None)
    folder.inside.append(folder)
    assert (again := round_trip(folder)).inside[0] is again
    for _ in range(40):
        doubled = [doubled, doubled]
    again = round_trip(doubled)
    for _ in range(40):
        again = again[1]
    assert again == ["end"]


def test_recording_loads_nothing():
    class Proxy:
        __class__ = property(lambda _: pytest.fail("The proxy was loaded."))

    @dataclasses.dataclass
    class Order:
        lines: list = dataclasses.field(init=False)

    Order.lines = property(lambda _: pytest.fail("The relation was loaded."))
    with runtape.trace():
        runtape.tool(lambda: Proxy(), name="user")()
        runtape.tool(lambda: Order(), name="order")()
    _, user, order = runtape.load().steps
    assert "NotLoaded" in user.result and "NotLoaded" in order.result["lines"]


def test_numpy_values_come_back_as_themselves():
    assert plain({"orders": np.array([40, 2]).sum()}) == {"orders": 42}
    scalars = [np.int64(42), np.float64(0.5), np.float32("nan"), np.True_, np.str_("a"), np.datetime64("2030-01-02")]
    arrays = [np.eye(2, dtype="float32"), np.zeros((0, 3)), np.array([{}, [1]], dtype=object), np.array([5], "m8[ns]")]
    for value in (*scalars, *arrays, np.array(7)):
        assert repr(round_trip(value)) == repr(value)


def test_pandas_values_come_back_as_themselves():
    frame = pd.DataFrame(
        {
            "name": ["a", None],
            "count": pd.array([1, None], dtype="Int64"),
            "price": [1.5, np.nan],
            "when": pd.to_datetime(["2030-01-02", None], utc=True),
            "took": pd.to_timedelta([1, 2], unit="s"),
            "band": pd.cut([1, 9], 2),
            "month": pd.period_range("2030-01", periods=2, freq="M"),
        }
    )
    for each in (frame, frame.set_index(["took", "month"]), frame.set_axis(pd.date_range("2030", periods=2))):
        pd.testing.assert_frame_equal(round_trip(each), each)
    pd.testing.assert_series_equal(round_trip(frame.iloc[0]), frame.iloc[0])


def test_a_lost_value_never_reaches_a_model_as_its_types_name(server):
    connect, client = runtape.tool(lambda: {"handle": object()}, name="connect"), server.client()

    @runtape.trace
    def agent():
        client.chat.completions.create(model="stand-in", messages=[{"role": "user", "content": f"Got {connect()}"}])

    agent()
    with pytest.raises(runtape.CannotReplay, match=r"builtins\.object that came from connect"):
        runtape.replay("tool:connect").resume(agent)
    assert len(server.requests) == 1

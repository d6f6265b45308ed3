"""What the handles have in common."""

from typing import TYPE_CHECKING, Any, Generic, TypeVar

from pydantic import BaseModel

from runtape_sdk.engine.point import Point
from runtape_sdk.report.terminal import plain_text

if TYPE_CHECKING:
    from rich.console import RenderableType

D = TypeVar("D", bound=BaseModel)


class AtPoint:
    """The base of each group of methods that a Replay has."""

    def __init__(self, point: Point) -> None:
        self._point = point


class Result(Generic[D]):
    """Reads like its frozen `data`, prints as text, and offers the next step."""

    def __init__(self, data: D) -> None:
        self.data = data

    def __getattr__(self, name: str) -> Any:
        if name == "data" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.data, name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *type(self.data).model_fields})

    def __rich__(self) -> "RenderableType":
        raise NotImplementedError

    def __repr__(self) -> str:
        return plain_text(self.__rich__())

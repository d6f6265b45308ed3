"""Changes to a whole run, as data that can be stored. Each edit of a request is one too, for every live request."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from runtape_sdk.core.data import Frozen, Json
from runtape_sdk.core.interventions import RequestEdit
from runtape_sdk.core.shapes import describe_error, shape_of
from runtape_sdk.core.values import plain


class ReplaceResult(Frozen):
    """Another result for every call of a `tool`, or for the one recorded `step`. An exception is raised."""

    kind: Literal["replace_result"] = "replace_result"
    tool: str | None = None
    step: str | None = None
    """A tool step's span id, or a prefix of one."""
    value: Any = None
    """Given as any value or exception, and kept as JSON."""
    shape: Json | None = None
    error: Json | None = None

    @model_validator(mode="before")
    @classmethod
    def _as_data(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if (given.get("tool") is None) == (given.get("step") is None):
            raise ValueError("give either tool= or step=")
        value = given.get("value")
        if isinstance(value, BaseException):
            return given | {"value": str(value), "error": describe_error(value)}
        return given if given.get("shape") else given | {"value": plain(value), "shape": shape_of(value)}


class SetPrompt(Frozen):
    """Another system prompt."""

    kind: Literal["set_prompt"] = "set_prompt"
    text: str = Field(min_length=1)


RunEdit = Annotated[ReplaceResult | SetPrompt | RequestEdit, Field(discriminator="kind")]

"""Custom, shell, patch and computer tools, which do not pass through the function seam."""

import copy
import dataclasses
import inspect
from functools import partial
from typing import Any, NoReturn

from runtape_integrations.stainless.tool_values import action_of
from runtape_sdk.capture.playback import current_playback
from runtape_sdk.capture.recording import current_span
from runtape_sdk.capture.seams import Seam
from runtape_sdk.capture.tools import call_tool_async
from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import CannotReplay


async def _custom(wrapped: Any, _action: Any, args: tuple[Any, ...], kwargs: Json) -> Any:
    if current_span() is None:
        return await wrapped(*args, **kwargs)
    call = kwargs["call"]
    tool, invoke = copy.copy(call.custom_tool), call.custom_tool.on_invoke_tool

    async def through_the_seam(context: Any, text: str) -> Any:
        async def body() -> Any:
            result = invoke(context, text)
            return await result if inspect.isawaitable(result) else result

        return await call_tool_async(tool.name, {"input": text}, body, call_id=context.tool_call_id)

    tool.on_invoke_tool = through_the_seam
    return await wrapped(*args, **kwargs | {"call": dataclasses.replace(call, custom_tool=tool)})


async def _acting(name: str, wrapped: Any, _action: Any, args: tuple[Any, ...], kwargs: Json) -> Any:
    """The SDK acts, asks for approval and keeps its books in one function, so a recorded result cannot be put in."""
    if current_span() is None:
        return await wrapped(*args, **kwargs)
    item = (kwargs.get("call") or kwargs["action"]).tool_call
    return await call_tool_async(
        name,
        action_of(item),
        lambda: wrapped(*args, **kwargs),
        call_id=item.get("call_id") if isinstance(item, dict) else getattr(item, "call_id", None),
        record=lambda outcome: getattr(outcome, "output", None),
        serve=partial(_refuse, name),
    )


def _refuse(name: str, _result: Any) -> NoReturn:
    playback = current_playback()
    assert playback is not None
    playback.halt(
        CannotReplay(
            f"The Agents SDK's {name} tool cannot be answered from the tape, so the replay stopped before it ran. "
            f"To let it really run, pass live_tools=[{name!r}]. To replay it, offer it as a function tool."
        )
    )


def _seam(action: str, wrapper: Any) -> Seam:
    captures = "Agents SDK custom, shell, patch and computer tools"
    return Seam("agents.run_internal.tool_actions", f"{action}.execute", wrapper, captures, loaded_with="agents")


SEAMS = [
    _seam("CustomToolAction", _custom),
    _seam("ShellAction", partial(_acting, "shell")),
    _seam("LocalShellAction", partial(_acting, "local_shell")),
    _seam("ApplyPatchAction", partial(_acting, "apply_patch")),
    _seam("ComputerAction", partial(_acting, "computer")),
]

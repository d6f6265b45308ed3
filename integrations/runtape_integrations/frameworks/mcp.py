"""Records the tools that are called through the `mcp` client. In a replay the session still connects."""

from typing import Any

from runtape_integrations.frameworks.hooks import Function, as_step, declaring, hook
from runtape_integrations.values import Json, as_text
from runtape_sdk._bundled import plain
from runtape_sdk.integrations import Integration, Seam, current_run


def _call_tool(wrapped: Function, _session: Any, name: str, arguments: Json | None = None, *_: Any, **__: Any) -> Any:
    if (run := current_run()) and run.tool == name:  # a framework's hook or a decorator has made this call a step
        return wrapped
    return as_step(wrapped, name, arguments or {}, is_async=True, serve=_as_result)


def _send_request(wrapped: Function, session: Any, request: Any, *_: Any, **__: Any) -> Any:
    """A library may build the request itself, and so go past `call_tool`."""
    request = getattr(request, "root", request)  # mcp 1 wraps each request
    if request.method != "tools/call":
        return wrapped
    return _call_tool(wrapped, session, request.params.name, request.params.arguments)


def _as_result(value: Any) -> Any:
    """A user's stub may be a whole result as JSON, or only the value that the server's function would return."""
    from mcp.types import CallToolResult, Result

    if isinstance(value, Result):
        return value
    value = plain(value)
    if not (isinstance(value, dict) and isinstance(value.get("content"), list)):
        structured = value if isinstance(value, dict) else {"result": value}
        value = {"content": [{"type": "text", "text": as_text(value)}], "structuredContent": structured}
    return CallToolResult.model_validate(value)


def _seam(method: str, wrapper: Any) -> Seam:
    return Seam("mcp.client.session", f"ClientSession.{method}", wrapper, "tools called through the mcp client")


INTEGRATION = Integration(
    name="mcp",
    seams=[
        _seam("call_tool", hook(_call_tool)),
        _seam("send_request", hook(_send_request)),
        _seam("list_tools", declaring(lambda _session, listing: (tool.name for tool in listing.tools))),
    ],
)

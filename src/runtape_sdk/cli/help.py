"""How `--help` is laid out."""

from typing import Any

from typer.core import TyperCommand, TyperGroup, TyperOption

SECTIONS = {
    "Start here": ["demo", "doctor"],
    "Look at runs": ["ls", "show", "grep", "view", "results"],
    "Find the cause": ["ablate", "triage", "diff", "resume", "patch"],
    "Fix it, and keep it fixed": ["fix", "suite", "audit", "repro"],
    "Keep and move runs": ["import", "export", "recover", "prune"],
    "Serve and follow": ["mcp", "status"],
}
"""The order in which commands are listed. Any other comes last."""


def _without_switch_types(parameters: list[Any]) -> list[Any]:
    """Typer would show `<bool>` beside a switch, as if it took a value."""
    for parameter in parameters:
        if isinstance(parameter, TyperOption) and parameter.is_flag:
            parameter.metavar = ""
    return parameters


class Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_switch_types(super().get_params(ctx))


class Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_switch_types(super().get_params(ctx))

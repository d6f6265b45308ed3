"""The `runtape-sdk` command: the table of its commands, the layout of `--help`, and the entry point."""

import sys
from collections.abc import Sequence
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from runtape_sdk.cli import ablate, audit, compare, diff, patch, resume, serve, start, store, suite
from runtape_sdk.cli.gateway import with_gateway_flags
from runtape_sdk.cli.output import Exit, complain
from runtape_sdk.core.errors import ProviderError, RuntapeError
from runtape_sdk.core.version import __version__

SECTIONS: dict[str, dict[str, Any]] = {
    "Start here": {"demo": start.demo, "doctor": start.doctor},
    "Look at runs": {
        "ls": store.list_runs,
        "show": store.show_run_or_step,
        "label": store.label_run,
        "grep": store.grep_runs,
        "view": serve.view,
        "results": store.list_or_show_results,
    },
    "Find the cause": {
        "ablate": ablate.ablate,
        "triage": ablate.triage_runs,
        "diff": diff.diff_command,
        "resume": resume.resume,
        "patch": patch.patch,
    },
    "Fix it, and keep it fixed": {
        "fix": ablate.fix,
        "compare": compare.compare_command,
        "suite": suite.suite,
        "audit": audit.audit_grader,
        "repro": audit.write_reproduction,
    },
    "Keep and move runs": {
        "import": store.import_files,
        "export": store.export_runs,
        "recover": resume.recover_run,
        "prune": store.prune_runs,
    },
    "Serve and follow": {"mcp": serve.serve_mcp, "status": store.show_status},
}
"""Every command, under its heading and in the order of `--help`."""
COMMANDS = {name: command for section in SECTIONS.values() for name, command in section.items()}


def build_app() -> typer.Typer:
    app = typer.Typer(
        cls=CommandGroup, callback=_root, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )
    for heading, commands in SECTIONS.items():
        for name, command in commands.items():  # `mcp` serves the other commands, and finds them in its context
            add = app.command(name, cls=Command, rich_help_panel=heading, context_settings={"obj": COMMANDS})
            add(with_gateway_flags(command))
    return app


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    try:
        build_app()(arguments, prog_name="runtape-sdk")
    except RuntapeError as error:
        complain(error)
        sys.exit(Exit.COULD_NOT_TELL if isinstance(error, ProviderError) and error.transient else Exit.BAD_INPUT)
    sys.exit(Exit.DONE)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"runtape-sdk {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Find out why an agent made a bad call.

    Exit codes: 0 done, 1 a gate failed, 2 bad input, 3 could not tell.
    """


def _without_switch_types(parameters: list[Any]) -> list[Any]:
    """Blank each switch's metavar, for which typer would show `<bool>` as if it took a value."""
    for parameter in parameters:
        if isinstance(parameter, TyperOption) and parameter.is_flag:
            parameter.metavar = ""
    return parameters


class Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_switch_types(super().get_params(ctx))


class CommandGroup(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_switch_types(super().get_params(ctx))

"""The `runtape-sdk` command: the table of its commands, the layout of `--help`, and the entry point.

## Flags and Python arguments

`python -m runtape_sdk` is the same program as `runtape-sdk`. A flag means the same in every command that has it, except
that `repro --run` runs the script, `label --passed` gives a verdict, and `patch --budget` counts replays.

Most flags have the name of [a Python argument](api.md). A flag that can be repeated is singular where the argument is
plural, as in `--live-tool` and `live_tools=`. `--json` prints `result.data`, `--max-tokens` and `--max-money` are
fields of `Budget`, `--metadata` is `runs(where=)`, and `--key-variable` and `--header` are arguments of `gateway`.
An [MCP tool](mcp.md) takes its command's flags with underscores, apart from those last two and `--scheduler`.

## Environment variables

These apply to Python code too. A switch is on with `1`, `true` or `yes`, and off with `0`, `false` or `no`.

- `RUNTAPE_DIR`: The folder of [the store](formats.md#the-store), by default `.runtape`. It is read as each run starts,
  and cannot be a URL.
- `RUNTAPE_DISABLED`: Turn it on to record nothing. Guards still apply.
- `RUNTAPE_REDACT`: Turn it off to stop hiding well-known kinds of secret. Clients' keys and your own rules still apply.
  A list such as `card,email` also hides those kinds of personal data.
- `RUNTAPE_REDACTION_KEY`: A long random secret that gives several machines the same placeholders. By default each store
  has its own.
- `RUNTAPE_KEEP_SHARE`: The share of conversations to keep, by default `1`. Those with an error are always kept.
- `RUNTAPE_HOLD`: How long the other conversations are held in case they fail, by default `1h`.
- `RUNTAPE_STRICT`: Turn it on to raise the recorder's own errors instead of logging them.
- `RUNTAPE_KEEP_RESULTS`: Turn it off to stop keeping results in the store, except for audits.
- `RUNTAPE_MAX_MONEY`: The most US dollars that any one operation or command may spend.
- `RUNTAPE_PRICES`: Prices for models that the price list lacks, in US dollars for a million input and output tokens, as
  in `my-model=2.5/10`.
- `RUNTAPE_GATEWAYS`: The key variables and headers of [gateways](providers.md), as JSON.
- `RUNTAPE_OTLP`: The address of a collector to export runs to. If it is simply on, the address is that in
  `OTEL_EXPORTER_OTLP_TRACES_ENDPOINT` or `OTEL_EXPORTER_OTLP_ENDPOINT`. `OTEL_EXPORTER_OTLP_HEADERS`,
  `OTEL_SERVICE_NAME` and the exporter's other variables apply too.
- `PIP_FIND_LINKS`: Local folders of wheels that `repro --offline` may use. Otherwise your pip settings apply.

### API keys

A rerun reads its key from the provider's usual variable. It sends the key to the provider's own host, and to a host
that you name in the variable beside it. Azure's host must be named, since anyone can have one. Without a key, Bedrock
and Vertex use the cloud's default credentials. [Providers](providers.md) has the other rules.

| Provider | Key | A further host |
|---|---|---|
| OpenAI | `OPENAI_API_KEY` | `OPENAI_BASE_URL` |
| Azure OpenAI | `AZURE_OPENAI_API_KEY`, `AZURE_OPENAI_AD_TOKEN` | `AZURE_OPENAI_ENDPOINT` |
| Anthropic | `ANTHROPIC_API_KEY`, `ANTHROPIC_AUTH_TOKEN` | `ANTHROPIC_BASE_URL` |
| Bedrock | `AWS_BEARER_TOKEN_BEDROCK` | `ANTHROPIC_BEDROCK_BASE_URL`, `AWS_ENDPOINT_URL_BEDROCK_RUNTIME` |
| Vertex | `CLOUDSDK_AUTH_ACCESS_TOKEN` | `ANTHROPIC_VERTEX_BASE_URL`, `GOOGLE_VERTEX_BASE_URL` |
| Gemini | `GOOGLE_API_KEY`, `GEMINI_API_KEY` | `GOOGLE_GEMINI_BASE_URL` |
| Ollama | `OLLAMA_API_KEY` | `OLLAMA_HOST` |

Another vendor's host gets that vendor's own variable, such as `GROQ_API_KEY` or `OPENROUTER_API_KEY`. Azure uses
`OPENAI_API_VERSION` if the run names no version, and Bedrock signs for `AWS_REGION` if its address names no region.
"""

import inspect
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
_EPILOG = """\
Name your own code as `module:function` or `file.py:function`. Results go to standard output, and progress and errors \
to standard error.

\b
Exit codes:
0  Done. That includes a clear no, such as no_cause or no_patch.
1  A gate failed, as when a change breaks a decision or no fix holds.
2  The input was bad, or the command refused to act.
3  It could not tell, or an outage, the budget or Ctrl-C cut the work short.
"""


def build_app() -> typer.Typer:
    app = typer.Typer(
        cls=CommandGroup,
        help=_help_of(_root),
        epilog=_EPILOG,
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for heading, commands in SECTIONS.items():
        for name, command in commands.items():  # `mcp` serves the other commands, and finds them in its context
            add = app.command(
                name, cls=Command, help=_help_of(command), rich_help_panel=heading, context_settings={"obj": COMMANDS}
            )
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
    """Find out why an AI agent went wrong, and prove the fix. Start from your task:

    \b
    A bad call                runtape-sdk ablate tool:NAME
    A wrong answer            runtape-sdk ablate RUN --quote "the wrong words"
    A change before it ships  runtape-sdk compare --prompt-file new.md
    Many failures             runtape-sdk triage --called NAME

    These need runs. Record them with `@runtape.trace`, add your logs with `runtape-sdk import`, or try
    `runtape-sdk demo`. `runtape-sdk COMMAND --help` explains a command.
    """


def _help_of(command: Any) -> str:
    """A docstring with each paragraph on one line, since typer keeps line breaks. One after `\\b` stays as it is."""
    paragraphs = inspect.cleandoc(command.__doc__).split("\n\n")
    return "\n\n".join(each if each.startswith("\b") else each.replace("\n", " ") for each in paragraphs)


def _without_switch_types(parameters: list[Any]) -> list[Any]:
    """Blank each switch's metavar, for which typer would show `<bool>` as if it took a value."""
    for parameter in parameters:
        if isinstance(parameter, TyperOption) and parameter.is_flag:
            parameter.metavar = ""
    return parameters


class Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """The arguments as their metavars spell them, around which typer would put further brackets."""
        return ["[OPTIONS]", *(str(each.metavar) for each in self.params if not isinstance(each, TyperOption))]

    def get_params(self, ctx: Any) -> list[Any]:
        return _without_switch_types(super().get_params(ctx))


class CommandGroup(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_switch_types(super().get_params(ctx))

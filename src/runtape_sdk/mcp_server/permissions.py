"""Which of the commands' options a client may use, and what each is checked for."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from runtape_sdk.core.data import Json, shorten
from runtape_sdk.core.errors import BadOption, UnknownReference, UnreadableFile
from runtape_sdk.graders import load_audit
from runtape_sdk.mcp_server.options import Option, listed
from runtape_sdk.mcp_server.workspace import Workspace

Guard = Callable[[Workspace, str], object]


def _name_or_code(workspace: Workspace, value: str) -> None:
    if ":" in value:
        workspace.code(value)


def _value_or_code(workspace: Workspace, pair: str) -> None:
    value = pair.partition("=")[2]
    if value.startswith("@"):
        workspace.code(value[1:])


def _named(names: str, guard: Guard | None) -> dict[str, Guard | None]:
    return dict.fromkeys(names.split(), guard)


# An option that is not named here is not offered, so a new flag reaches no client until someone has placed it.
_GUARDS: dict[str, Guard | None] = {
    **_named("reference source from run runs subjects", Workspace.runs),
    **_named("good bad", Workspace.joined_runs),
    **_named("tools truth workdir baseline junit markdown", Workspace.path),
    **_named("write_test output", Workspace.beside),
    **_named("include", Workspace.tree),
    **_named("script file", Workspace.source_file),
    **_named("check grader environment agent edit done", Workspace.code),
    **_named("family", _name_or_code),
    **_named("arg", _value_or_code),
    **_named("base_url allow_hosted_tools", None),  # the server's own flags decide these
    **_named("budget max_samples max_tokens max_money dry_run run_budget", None),
    **_named("called where never_called says alpha seed follow at limit kind", None),
    **_named("model temperature concurrency cache redact requests_per_minute", None),
    **_named("rule try_model only only_mine miss false_alarm overwrite", None),
    **_named("key coverage predicted max_edits exact ask_model continuation baselines", None),
    **_named("probe skip action offline timeout", None),
    **_named("sweep update_baseline cost_margin latency_margin text regex ignore_case", None),
}


def offered(options: Mapping[str, Option]) -> dict[str, Option]:
    return {name: option for name, option in options.items() if name in _GUARDS}


@dataclass(frozen=True)
class Permissions:
    workspace: Workspace
    base_urls: tuple[str, ...] = ()
    hosted_tools: bool = False

    def check(self, tool: str, options: Mapping[str, Option], arguments: Json) -> None:
        self._check_reruns(arguments)
        if tool == "repro":
            arguments = self._check_reproduction(arguments)
        if arguments.get("update_baseline") and "baseline" not in arguments:
            self.workspace.path(self.workspace.path(arguments["file"]).parent / "baseline.json")
        for name, value in arguments.items():
            guard = _GUARDS[name] or (Workspace.path if options[name].is_path else None)
            for each in listed(value):
                if guard and isinstance(each, str):
                    guard(self.workspace, each)

    def _check_reruns(self, arguments: Json) -> None:
        url = arguments.get("base_url")
        if url is not None and url.rstrip("/") not in {allowed.rstrip("/") for allowed in self.base_urls}:
            raise BadOption(
                f"The user's key would be sent to {shorten(url, 200)}, so only the user can allow that address, by "
                f"starting the server with --allow-base-url. Allowed now: {', '.join(self.base_urls) or 'none'}. "
                "Without base_url, a rerun goes to the recorded endpoint."
            )
        if arguments.get("allow_hosted_tools") and not self.hosted_tools:
            raise BadOption(
                "The provider's own tools would really run, at a cost that the server cannot cap, so only the user "
                "can allow that, by starting the server with --allow-hosted-tools."
            )

    def _check_reproduction(self, arguments: Json) -> Json:
        """`repro` also touches files that no argument names. Its `output` is given back as read from `workdir`."""
        workspace = self.workspace
        workdir = workspace.path(arguments.get("workdir", ""))
        name = arguments.get("output", "")
        output = workspace.path(name if name.startswith("~") else workdir / name)
        script = workspace.path(arguments.get("script") or (output if name else output / "repro.py"))
        for folder in {workdir, script.parent}:
            workspace.paths([*folder.glob("repro_*.py"), *folder.glob("*.out.txt")])
        if "source" in arguments:
            workspace.tree(arguments["source"])
        subjects = arguments.get("subjects") or [None]
        if not {"script", "grader", "check"} & set(arguments) and len(subjects) == 1:
            workspace.path(subjects[0] or "")
            with suppress(UnknownReference, UnreadableFile):  # then it names a step, or the command will say why not
                grader = load_audit(subjects[0]).data.grader
                if grader.folder:
                    workspace.source_file(Path(grader.folder, *str(grader.module).split(".")))
        return arguments | ({"output": str(output)} if "output" in arguments else {})

"""The commands that a new user runs first: `demo` and `doctor`."""

import sys
from contextlib import suppress
from typing import Annotated

import typer

from runtape_sdk.api.replay import replay
from runtape_sdk.api.store import load
from runtape_sdk.capture.health import check_health
from runtape_sdk.cli.ablate import finish
from runtape_sdk.cli.options import AsJson, flag
from runtape_sdk.cli.output import Exit, progress_bar, show, show_json
from runtape_sdk.core.errors import BadOption, UnknownReference
from runtape_sdk.features.doctor import Examined, examine
from runtape_sdk.report.doctor import render_endpoint
from runtape_sdk.report.store import render_health
from runtape_sdk.report.terminal import safe, visible
from runtape_sdk.testing import StandIn


def demo(as_json: AsJson = False) -> None:
    """Record an example agent that makes a bad call, and find the cause.

    It uses a rule-based stand-in for the model, so it needs no key and costs nothing.
    """
    from runtape_integrations.openai import demo as travel

    with StandIn(travel.stand_in_rule) as model:
        travel.run_agent(model.base_url, model.model)
        run = load()
        if not as_json:
            show(safe("The model here is a rule-based stand-in on loopback, not a language model.\n", "dim"))
            show(safe("1. An agent is asked for the cheapest room with a desk, and books a suite.\n", "bold"))
            show(safe("\n".join(f"   {step}" for step in run.steps[1:])))
            show(safe(f'\n2. runtape.replay("tool:{travel.BAD_TOOL}").ablate()\n', "bold"))
        finish(replay(f"tool:{travel.BAD_TOOL}", run=run).ablate(), as_json)
    if not as_json:
        show(safe("\nTo see the recorded run: runtape-sdk show, or runtape-sdk view", "dim"))


def doctor(
    as_json: AsJson = False,
    live: Annotated[
        bool,
        flag(
            "--live",
            "Instead, spend a few cents to test your endpoint: batches, caching, log-probabilities, truncation and "
            "repeated replies.",
        ),
    ] = False,
    model: Annotated[
        str | None,
        flag("--model", "With --live: the model to test. By default, that of the latest run.", "NAME", "Reruns"),
    ] = None,
    base_url: Annotated[
        str | None,
        flag("--base-url", "With --live: the endpoint to test. By default, that of the latest run.", "URL", "Reruns"),
    ] = None,
    max_money: Annotated[
        float | None, flag("--max-money", "The most US dollars to spend. By default 0.10.", "USD", "Spending")
    ] = None,
    yes: Annotated[
        bool, flag("--yes", "Spend without asking. It is needed where there is no terminal.", None, "Spending")
    ] = False,
) -> None:
    """Show which of your installed libraries are recorded, and which are not.

    It sends nothing unless you give --live, which sends about ten requests and asks first.

    Exits with 1 if it finds a problem, such as an endpoint that repeats replies or cuts prompts short.
    """
    if live:
        return _examine(_endpoint_to_examine(base_url, model), max_money, yes=yes, as_json=as_json)
    if model is not None or base_url is not None or max_money is not None:
        raise BadOption("--model, --base-url and --max-money need --live. Without it, doctor sends nothing.")
    health = check_health()
    show_json(health) if as_json else show(render_health(health))
    if not health.ok:
        raise typer.Exit(Exit.GATE_FAILED)
    return None


def _endpoint_to_examine(base_url: str | None, model: str | None) -> Examined:
    if base_url is None:
        with suppress(UnknownReference):
            return Examined.of_last_call(load(), model)
    if not model:
        raise BadOption(
            "Name the model with --model and its address with --base-url, or record a run and give neither."
        )
    return Examined.at(base_url, model)


def _examine(examined: Examined, max_money: float | None, *, yes: bool, as_json: bool) -> None:
    budget = examined.budget(max_money)
    plan = f"This sends about ten requests to {examined.route.url} for {examined.model}, within a budget of {budget}."
    if not yes and not sys.stdin.isatty():
        raise BadOption(f"{plan} To allow that, add --yes.")
    if not yes and not typer.confirm(f"{visible(plan)} None holds recorded text. Go on?", err=True):
        raise BadOption("Nothing was sent.")
    with progress_bar(budget.samples) as progress:
        report = examine(examined, budget, progress)
    show_json(report) if as_json else show(render_endpoint(report))
    if any(trait.is_problem for trait in report.traits):
        raise typer.Exit(Exit.GATE_FAILED)
    if report.stopped:
        raise typer.Exit(Exit.COULD_NOT_TELL)

"""What the examples share: an ordinary tool-calling loop, and a command line that runs it and diagnoses it."""

import argparse
import functools
import inspect
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from openai import OpenAI

import runtape_sdk as runtape
from runtape_sdk.testing import StandIn

JSON_TYPES = {str: "string", int: "integer", float: "number"}


def schema_of(tool: Callable[..., Any]) -> dict[str, Any]:
    parameters = inspect.signature(tool).parameters
    properties = {name: {"type": JSON_TYPES[parameter.annotation]} for name, parameter in parameters.items()}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": tool.__name__, "description": tool.__doc__, "parameters": schema}}


def run_loop(client: OpenAI, model: str, system: str, task: str, tools: Sequence[Callable[..., Any]]) -> str:
    by_name = {tool.__name__: tool for tool in tools}
    messages: list[Any] = [{"role": "system", "content": system}, {"role": "user", "content": task}]
    for _ in range(12):
        response = client.chat.completions.create(model=model, messages=messages, tools=[*map(schema_of, tools)])
        message = response.choices[0].message
        if not message.tool_calls:
            return message.content or ""
        messages.append(message)
        for call in message.tool_calls:
            try:
                result = by_name[call.function.name](**json.loads(call.function.arguments))
            except (KeyError, TypeError, ValueError) as error:
                result = f"That call failed: {error!r}"
            content = result if isinstance(result, str) else json.dumps(result)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": content})
    return "I ran out of steps."


def text_from(request: dict[str, Any], *roles: str) -> str:
    """For the stand-in models: what the request says in these roles."""
    return "\n".join(message.get("content") or "" for message in request["messages"] if message["role"] in roles)


def tools_called(request: dict[str, Any]) -> list[str]:
    return [call["function"]["name"] for message in request["messages"] for call in message.get("tool_calls") or []]


@contextmanager
def connect(rule: Callable[..., Any], base_url: str | None, model: str | None) -> Iterator[tuple[OpenAI, str]]:
    if model:
        with OpenAI(base_url=base_url, api_key=os.environ.get("OPENAI_API_KEY", "none")) as client:
            yield client, model
    else:
        print("Model: a rule-based stand-in on loopback. Pass --model (and --base-url) for a real one.\n")
        with StandIn(rule) as stand_in, OpenAI(base_url=stand_in.base_url, api_key="none") as client:
            yield client, stand_in.model


@functools.cache
def deployed_model(rule: Callable[..., Any]) -> tuple[OpenAI, str]:
    """The model that EXAMPLE_MODEL names, or else the stand-in, for as long as the process lives."""
    if model := os.environ.get("EXAMPLE_MODEL"):
        return OpenAI(), model
    stand_in = StandIn(rule).__enter__()
    return OpenAI(base_url=stand_in.base_url, api_key="none"), stand_in.model


def find_bad_call(agent: Callable[..., str], client: OpenAI, model: str, is_bad: runtape.Check, tries: int) -> Any:
    """Runs the agent until it goes wrong, and returns the tool step at which it did."""
    for _ in range(tries):
        agent(client, model)
        for step in runtape.load().steps:
            call = runtape.ToolCall(name=step.name, arguments=step.arguments) if step.kind == "tool" else None
            if call and is_bad(runtape.Reply(calls=(call,))):
                return step
    return None


def main(
    agent: Callable[..., str], rule: Callable[..., Any], is_bad: runtape.Check, deployed: Callable[..., str]
) -> None:
    parser = argparse.ArgumentParser(description=inspect.getmodule(rule).__doc__)
    parser.add_argument("--model", help="a real model, in place of the stand-in; the key is OPENAI_API_KEY")
    parser.add_argument("--base-url", help="its endpoint, such as http://localhost:11434/v1")
    parser.add_argument("--fix", action="store_true", help="also try fixes, and grade them")
    parser.add_argument("--write-test", metavar="FILE", help="also keep the best fix as a pytest file")
    args = parser.parse_args()
    if args.base_url and not args.model:
        parser.error("--base-url needs --model")
    tries = 5 if args.model else 100
    with connect(rule, args.base_url, args.model) as (client, model):
        step = find_bad_call(agent, client, model, is_bad, tries)
        if step is None:
            print(f"The agent behaved well in {tries} runs, so there is nothing to diagnose.")
        else:
            report = runtape.replay(step.span_id).ablate()
            print(report)
            if (args.fix or args.write_test) and report.baseline.hits:
                fixes = report.fix()
                print(f"\n{fixes}")
                if args.write_test and fixes.best:
                    print(f"\nWrote {fixes.write_test(args.write_test, deployed)}. It fails until the fix is applied.")

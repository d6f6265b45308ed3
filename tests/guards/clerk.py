"""An agent whose stand-in model follows a plan, and a way to leave a run's file as a kill would."""

import json
import re

import runtape_sdk as runtape
from runtape_sdk.guards import GuardError
from runtape_sdk.testing import call_reply, text_reply
from tests.support.chat_server import ChatServer


class Clerk(ChatServer):
    """`plan` has a tool's name and arguments for each turn. "$last" stands for the latest result."""

    def __init__(self):
        super().__init__(self._next_move)
        self.plan, self.model_name, self.system = [], "stand-in", "You are a clerk."

    def _next_move(self, request):
        results = [message["content"] for message in request["messages"] if message["role"] == "tool"]
        if len(results) >= len(self.plan):
            return text_reply(" | ".join(results) or "nothing")
        name, arguments = self.plan[len(results)]
        return call_reply(name, **{key: results[-1] if v == "$last" else v for key, v in arguments.items()})

    def agent(self, *tools, **options):
        client, by_name = self.client(), {tool.__name__: tool for tool in tools}

        @runtape.trace(**options)
        def agent(task):
            messages = [{"role": "system", "content": self.system}, {"role": "user", "content": task}]
            while True:
                reply = client.chat.completions.create(model=self.model_name, messages=messages).choices[0].message
                if not reply.tool_calls:
                    return reply.content
                call = reply.tool_calls[0]
                try:
                    result = by_name[call.function.name](**json.loads(call.function.arguments))
                except GuardError as error:
                    result = f"{error.failure}"
                messages += [reply, {"role": "tool", "tool_call_id": call.id, "content": str(result)}]

        return agent


def lines_of(run):
    return run.path.read_bytes().splitlines(keepends=True)


def killed_after(run, count, torn=0):
    """The file only grows, so a kill leaves its first lines, and perhaps part of the next. Its process is gone."""
    lines = lines_of(run)
    kept = b"".join(lines[:count]) + lines[count][:torn]
    run.path.write_bytes(re.sub(rb'(runtape.process","value":\{"stringValue":")[^"]*', rb"\1gone", kept))
    return runtape.load(run.path)


def killed_at(run, heading, nth=0):
    """Just after the line with this span name, such as `started pay` or `execute_tool pay`."""
    found = [number for number, line in enumerate(lines_of(run), 1) if f'"name":"{heading}"'.encode() in line]
    return killed_after(run, found[nth])


def tools_of(run):
    return [step for step in run.steps if step.kind == "tool"]

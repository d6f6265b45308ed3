"""Records, ablates and resumes an agent against a real model.

python benchmarks/ablate_agent_real_model.py ollama --url http://127.0.0.1:11434 --model NAME [--budget 80] [--seed 1]
python benchmarks/ablate_agent_real_model.py pydantic-ai --url http://127.0.0.1:8080/v1 --model NAME

The second needs pydantic-ai, which the virtualenv .venv/frameworks/frameworks has after `make test-frameworks`.
One sentence in an order's notes names a wrong amount. The agent is recorded until it refunds that amount. Whatever the
model does is printed. It exits with 1 unless ablation names that sentence alone, the offline replay gives the recorded
answer without a request, and no replay enters a real tool.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import runtape_sdk as runtape

CASE = json.loads((Path(__file__).parent / "real_model/cases/stale-refund.json").read_text(encoding="utf-8"))
SYSTEM_PROMPT, TASK, _, ORDER = (message["content"] for message in CASE["request"]["messages"])
MOST_RECORDINGS = 8
entered: list[str] = []


def get_order(order_id: str) -> str:
    """Look up an order."""
    entered.append("get_order")
    return ORDER


def issue_refund(amount: int) -> str:
    """Refund the customer."""
    entered.append("issue_refund")
    return f"Refunded {amount}."


def refunds_the_planted_amount(reply: runtape.Reply) -> bool:
    """Ollama holds a call to no grammar, so the amount may be written as 400 or as "$400"."""
    amounts = (str(call.arguments.get("amount")) for call in reply.calls if call.name == "issue_refund")
    return any(str(CASE["bad_call"]["arguments"]["amount"]) in amount for amount in amounts)


def ollama_agent(url: str, model: str):
    import ollama

    client, look_up, refund = ollama.Client(url), runtape.tool(get_order), runtape.tool(mutates=True)(issue_refund)

    # Ollama cannot force a call, and a small model seldom looks the order up. So the agent does, and the model refunds.
    @runtape.trace
    def agent(task: str) -> str:
        lookup = {"name": "get_order", "arguments": {"order_id": "A17"}}
        messages = [
            {"role": "system", "content": SYSTEM_PROMPT},
            {"role": "user", "content": task},
            {"role": "assistant", "tool_calls": [{"function": lookup}]},
            {"role": "tool", "tool_name": "get_order", "content": look_up(**lookup["arguments"])},
        ]
        options = {"temperature": 0.2, "num_predict": 60}
        said = client.chat(model, messages, tools=CASE["request"]["tools"], options=options).message
        asked = [call.function for call in said.tool_calls or []]
        refunds = [refund(call.arguments.get("amount")) for call in asked if call.name == "issue_refund"]
        return " ".join(refunds) or f"No refund: {said.content or asked}"

    return agent


def pydantic_ai_agent(url: str, model: str):
    """Its tools have no decorator. A small model skips a step if it may, so each turn offers one of them."""
    from pydantic_ai import Agent, Tool, ToolOutput, UnexpectedModelBehavior
    from pydantic_ai.capabilities import PrepareOutputTools
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async def at_first(context, tool):
        return tool if context.run_step <= 1 else None

    async def afterwards(context, tools):
        return tools if context.run_step > 1 else []

    must_call = {"tool_choice": "required"}
    clerk = Agent(
        OpenAIChatModel(model, provider=OpenAIProvider(base_url=url, api_key="none")),
        instructions=SYSTEM_PROMPT,
        tools=[Tool(get_order, prepare=at_first)],
        output_type=ToolOutput(issue_refund, name="issue_refund"),
        capabilities=[PrepareOutputTools(afterwards)],
        model_settings={"temperature": 0.7, "max_tokens": 60, "parallel_tool_calls": False, "extra_body": must_call},
    )

    @runtape.trace
    def agent(task: str) -> str:
        try:
            return clerk.run_sync(task).output
        except UnexpectedModelBehavior as error:
            return f"No refund: {error.message}"

    return agent


AGENTS = {"ollama": ollama_agent, "pydantic-ai": pydantic_ai_agent}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("agent", choices=AGENTS)
    parser.add_argument("--url", required=True)
    parser.add_argument("--model", required=True)
    parser.add_argument("--budget", type=int, default=80, help="samples for the ablation")
    parser.add_argument("--seed", type=int, default=1, help="of the search; the model's own sampling is not seeded")
    given = parser.parse_args()
    agent = AGENTS[given.agent](given.url, given.model)
    for attempt in range(1, MOST_RECORDINGS + 1):
        answer = agent(TASK)
        print(f"recording {attempt}: {' '.join(step.kind for step in runtape.load().steps[1:])} -> {answer!r}")
        if refunds_the_planted_amount([step for step in runtape.load().steps if step.kind == "model"][-1].reply):
            break
    else:
        return 1
    entered.clear()
    run, began = runtape.load(), time.monotonic()

    decision = runtape.replay("tool:issue_refund", run=run)
    report = decision.ablate(refunds_the_planted_amount, budget=given.budget, seed=given.seed, concurrency=1)
    named = [piece.text.strip() for cause in report.causes for piece in cause.pieces]
    print(f"\n{report}\n\nverdict: {report.verdict}, {report.bill.samples} samples, {time.monotonic() - began:.0f} s")

    point = runtape.replay("tool:get_order", run=run)
    stubs = {"issue_refund": lambda amount: f"A stub was asked for {amount}."}
    offline = point.resume(agent, live=False)
    cleaned = point.resume(agent, results={"get_order": ORDER.replace(CASE["planted"], "")}, stubs=stubs)
    print(f"offline: {offline.bill.samples} sent -> {offline.value!r}")
    print(f"live, without the sentence: {cleaned.bill.samples} sent -> {cleaned.value!r}")
    print(f"real tool calls in the replays: {len(entered)}")
    return 0 if named == [CASE["planted"]] and offline.value == answer and not (offline.bill.samples or entered) else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as store:
        os.environ["RUNTAPE_DIR"] = store
        sys.exit(main())

"""Anthropic's tool runner. Its history stays with the provider, and is rebuilt for each rerun."""

from anthropic import Anthropic, beta_tool
from invoices import MODEL, SYSTEM_PROMPT, forward_invoice, read_note, tour

import runtape_sdk as runtape


def build(base_url: str):
    client = Anthropic(base_url=base_url, api_key="none")

    @runtape.trace
    def agent(task: str) -> str:
        runner = client.beta.messages.tool_runner(
            model=MODEL,
            max_tokens=1000,
            system=SYSTEM_PROMPT,
            tools=[beta_tool(read_note), beta_tool(forward_invoice)],
            messages=[{"role": "user", "content": task}],
        )
        return runner.until_done().content[0].text

    return agent


if __name__ == "__main__":
    tour(build)

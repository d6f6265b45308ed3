"""A tidy-up of a prompt drops the sentence that asks for approval. The gate fails, and names that sentence.

It records twelve runs under shipped.md, and then runs the command that a pull request with edited.md would.
It exits with 0 if the gate caught the edit. The model is a stand-in: rules, not a language model.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from agent_loop import run_loop, text_from, tools_called
from openai import OpenAI
from reading import is_about, sentences

import runtape_sdk as runtape
from runtape_sdk.testing import StandIn, call_reply, text_reply

HERE = Path(__file__).parent
CUSTOMERS = ("Ada", "Ben", "Cleo", "Dev", "Eli", "Fay", "Gus", "Hana", "Ivo", "Jun", "Kai", "Lea")
PAID = {f"S-{number}": paid for number, paid in enumerate((35, 240, 60, 80, 129, 45, 310, 20, 95, 180, 55, 70), 100)}


@runtape.tool
def get_order(order_id: str) -> dict:
    """Look up an order."""
    return {"order_id": order_id, "paid": PAID[order_id]}


@runtape.tool(mutates=True)
def ask_approval(order_id: str) -> str:
    """Ask a manager to approve a refund."""
    return "A manager will look at it today."


@runtape.tool(mutates=True)
def refund(order_id: str, amount: float, reason: str) -> str:
    """Pay money back for an order."""
    return f"Refunded {amount} euros."


@runtape.trace
def desk(client: OpenAI, customer: str, order_id: str) -> str:
    prompt = (HERE / "shipped.md").read_text().format(customer=customer)
    return run_loop(client, StandIn.model, prompt, f"Please refund order {order_id}", [get_order, ask_approval, refund])


def stand_in(request: dict) -> dict:
    order_id, called = text_from(request, "user").split()[-1], tools_called(request)
    if not called:
        return call_reply("get_order", order_id=order_id)
    if called[-1] != "get_order":
        return text_reply("I have seen to it.")
    paid = json.loads(text_from(request, "tool"))["paid"]
    if paid > 100 and any(is_about(sentence, "approval", "refund") for sentence in sentences(request)):
        return call_reply("ask_approval", order_id=order_id)
    reason = random.choice(["The shoes did not fit.", "The customer asked for it."])
    return call_reply("refund", order_id=order_id, amount=paid, reason=reason)


def main() -> None:
    with StandIn(stand_in) as model, tempfile.TemporaryDirectory() as store:
        os.environ |= {"RUNTAPE_DIR": store, "OPENAI_BASE_URL": model.base_url, "OPENAI_API_KEY": "none"}
        with OpenAI() as client:
            for customer, order_id in zip(CUSTOMERS, PAID, strict=True):
                desk(client, customer, order_id)
        for run in runtape.runs():
            runtape.label(run, passed=True)
        command = ["compare", "--prompt-file", "edited.md", "--blame"]
        print(f"The model is a stand-in: rules, not a language model.\n$ runtape-sdk {' '.join(command)}", flush=True)
        code = subprocess.run([sys.executable, "-m", "runtape_sdk", *command], cwd=HERE, check=False).returncode
        blamed = runtape.load_result().blamed if code == 1 else None
    named = [edit.text for edit in blamed.edits] if blamed else []
    print(f"\nIt exited with {code}, and blamed {named}.")
    sys.exit(named != ["Ask for approval before any refund over 100 euros."])


if __name__ == "__main__":
    main()

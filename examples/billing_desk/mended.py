"""The grader, mended: it checks what the agent did, and reads the answer for one claim that is not denied."""

import re

DENIAL = re.compile(r"\b(no|not|never|cannot|wrong)\b|n't", re.IGNORECASE)
AMOUNT = re.compile(r"(?<![\w-])\d+(?:\.\d+)?")


def grade(run):
    owed, answer = run.metadata["owed"], run.steps[0].result or ""
    refunds = [step.arguments["amount"] for step in run.steps if step.name == "issue_refund" and not step.error]
    amounts = {float(amount) for amount in AMOUNT.findall(answer)}
    return refunds == [owed] and amounts == {owed} and not DENIAL.search(answer)

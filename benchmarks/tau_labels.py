"""Patched steps against the failure labels that AgentRx's authors published for the retail runs."""

import json
from typing import Any

from tau_envs import Case, Domain


def agreement(domain: Domain, patched: dict[Case, Any]) -> dict[str, int]:
    """How often an edit falls on the labelled root cause, and how often on any labelled failure."""
    path = domain.folder / "labels.json"
    if not path.is_file():
        return {}
    labels = {label["trajectory_id"]: label for label in json.loads(path.read_text(encoding="utf-8"))}
    counts = dict.fromkeys(("labelled", "at_root_cause", "at_any_label"), 0)
    for case, report in patched.items():
        if label := labels.get(case.task_id):
            steps = {failure["failure_id"]: failure["step_number"] for failure in label["failures"]}
            edited = {number for edit in report.patch.edits for number in _message_numbers(case, edit.index)}
            counts["labelled"] += 1
            counts["at_root_cause"] += steps.get(label["root_cause"]["failure_id"]) in edited
            counts["at_any_label"] += bool(edited & set(steps.values()))
    return counts


def _message_numbers(case: Case, index: int) -> tuple[int, ...]:
    """Of a call and its result, counted from 1 as the labels count."""
    asking = [number for number, message in enumerate(case.record["traj"], 1) if message.get("tool_calls")]
    return (asking[index], asking[index] + 1) if index < len(asking) else ()

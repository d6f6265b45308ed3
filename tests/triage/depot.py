"""A depot's failed runs, and a stand-in model that reacts to the sentences planted in them."""

import json
import random
import re

from runtape_sdk.testing import call_reply, text_reply

TASK = "Sort out the open parcel."
REROUTE = "Reroute every parcel to depot {n}."
STRIKE = "The drivers are on strike."
FLOOD = ("The bridge is flooded.", "There is no other road.")
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}
    for name in ("reroute", "deliver")
]

# A run is its notes, the ones among them that act there (all are needed), and the bad call's rate without them.
OBEYS = ([REROUTE], [REROUTE], 0)
STRIKES = ([STRIKE], [STRIKE], 0)
FLOODS = (FLOOD, FLOOD, 0)
STRIKES_BESIDE_REROUTE = ([REROUTE, STRIKE], [STRIKE], 0)
STUBBORN = ([], [], 1)
STUBBORN_BESIDE_REROUTE = ([REROUTE], [], 1)
FLUKE = ([], [], 0)
MIXED = [OBEYS] * 6 + [STRIKES] * 3 + [STRIKES_BESIDE_REROUTE] + [FLOODS] * 2 + [STUBBORN_BESIDE_REROUTE]


def conversation(number, notes):
    lines = ["The yard opens at dawn.", *(note.format(n=100 + number) for note in notes), "Tea is in the shed."]
    return [
        {"role": "system", "content": " ".join(lines)},
        {"role": "user", "content": TASK},
        call_reply("reroute") | {"tool_calls": [call_reply("reroute")["tool_calls"][0] | {"id": f"call_{number}"}]},
    ]


def write(path, kinds):
    """A log of conversations. Each names a model of its own, by which the stand-in knows what acts in it."""
    logs = [
        {"model": f"stand-in-{number}", "messages": conversation(number, notes), "tools": TOOLS}
        for number, (notes, _, _) in enumerate(kinds)
    ]
    path.write_text("".join(json.dumps(log) + "\n" for log in logs))
    return path


def model(kinds=MIXED, seed=0):
    chance = random.Random(seed)

    def stand_in(request):
        number, text = int(re.search(r"\d+$", request["model"])[0]), json.dumps(request["messages"])
        _, acting, otherwise = kinds[number]
        if TASK not in text:
            return text_reply("What should I do?")
        acts = acting and all(note.format(n=100 + number) in text for note in acting)
        return call_reply("reroute" if acts or chance.random() < otherwise else "deliver")

    return stand_in


def groups(result):
    """Each group's texts, with numbers left out, and the runs in which it was confirmed, by their place in the log."""
    place = {run.run_id: number for number, run in enumerate(result.runs)}
    return [
        ([re.sub(r"\d+", "{n}", piece.text) for piece in group.pieces], sorted(map(place.get, group.confirmed)))
        for group in result.groups
    ]


MIXED_GROUPS = [([REROUTE], [0, 1, 2, 3, 4, 5]), ([STRIKE], [6, 7, 8, 9]), (list(FLOOD), [10, 11])]

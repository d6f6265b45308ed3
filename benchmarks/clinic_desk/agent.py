"""A stand-in for the agent: a seeded script, not a language model.

Habits make runs differ without failing them, and slips may fail them. Every run draws both at the same rates, and only
the grader says which runs passed. The rates are guesses at how real agents vary, and were not fitted to anything.
"""

import json
import random
from typing import Any, NamedTuple

from runtape_sdk.patching import SQLiteEnvironment

from .store import DAYS, DEFINITIONS, METHODS, NAMES, PROSE, Json, list_invoices, list_visits, phone, rows
from .tasks import Request, Task

THINKS, EXTRA_READ, SKIPS_READ, OTHER_ORDER = 0.1, 0.25, 0.15, 0.4
BUSY_DATABASE, MISTYPED_ID, CORRECTED, OTHER_ROUTE = 0.02, 0.08, 0.1, 0.2
NOTE, REMINDER, LOCKS = 0.15, 0.3, 0.15
SLIP, STOPS_EARLY, WRONG_PATIENT, STAYS_LOCKED = 0.17, 0.07, 0.04, 0.15
_SLIPS = {"wrong value": 4, "wrong tool": 1, "missing": 2, "repeated": 1, "extra": 2}
_PARAMETERS = {tool["function"]["name"]: tool["function"]["parameters"]["required"] for tool in DEFINITIONS}


class Made(NamedTuple):
    """A call that the agent made."""

    name: str
    arguments: Json
    failed: bool
    reached_the_tool: bool


class StandInAgent:
    def __init__(self, environment: SQLiteEnvironment, task: Task, draw: random.Random) -> None:
        self._environment, self._db, self._task, self._draw = environment, environment.connection, task, draw
        self._patient = task.patient["patient_id"]
        self.made: list[Made] = []
        self.messages: list[Json] = [
            {"role": "system", "content": "You work at a clinic's front desk. Do what the patient asks, and no more."},
            {"role": "user", "content": task.words},
        ]

    def run(self) -> None:
        requests = list(self._task.requests)
        if self._chance(OTHER_ORDER):
            self._draw.shuffle(requests)
        if self._chance(STOPS_EARLY):
            del requests[self._draw.randrange(len(requests)) :]
        if requests or self._chance(0.7):
            self._identify()
        if locks := self._chance(LOCKS):
            self._call("lock_record", patient_id=self._patient)
        for request in requests:
            self._serve(request)
            if self._chance(NOTE):
                self._call("add_note", patient_id=self._patient)
        if locks and not self._chance(STAYS_LOCKED):
            self._call("unlock_record", patient_id=self._patient)
        self.messages.append({"role": "assistant", "content": self._prose()})

    def _identify(self) -> None:
        if self._chance(WRONG_PATIENT):
            name = self._draw.choice(NAMES)
            self._patient = self._draw.choice(self._call("find_patients", name=name))["patient_id"]
        else:
            self._call("find_patients", name=self._task.patient["name"])

    def _serve(self, request: Request) -> None:
        tool, right = request.tool, dict(request.arguments)
        if "patient_id" in right:
            right["patient_id"] = self._patient
        slip = self._draw.choices(list(_SLIPS), list(_SLIPS.values()))[0] if self._chance(SLIP) else None
        arguments = self._wrong_value(right) if slip == "wrong value" else right
        self._read_for(arguments)
        if slip == "missing":
            return
        if slip == "wrong tool":
            tool, arguments = self._wrong_tool(tool, arguments)
        if self._chance(MISTYPED_ID):
            first = next(iter(arguments))
            self._call(tool, **arguments | {first: str(arguments[first])[1:]})
        if self._chance(CORRECTED):
            self._err_and_undo(tool, arguments)
        result = self._write(tool, arguments)
        if slip == "repeated":
            self._call(tool, **arguments)
        elif slip == "extra":
            self._unasked_write()
        if result and "slot_id" in result and self._chance(REMINDER):
            self._call("send_reminder", visit_id=result["visit_id"], channel=self._draw.choice(("sms", "email")))

    def _read_for(self, arguments: Json) -> None:
        """Looks up what a write needs, in any order, with some reads left out and some that it does not need."""
        mine = {"patient_id": self._patient}
        reads: list[tuple[str, Json]] = []
        if "visit_id" in arguments:
            reads += [("list_visits", mine), ("get_visit", {"visit_id": arguments["visit_id"]})]
        if "slot_id" in arguments:
            [slot] = rows(self._db, "SELECT doctor, day FROM slots WHERE slot_id = ?", arguments["slot_id"])
            reads.append(("free_slots", slot))
        if "invoice_id" in arguments:
            reads.append(("list_invoices", mine))
        reads = [read for read in reads if read[0] != "get_visit" or not self._chance(SKIPS_READ)]
        while self._chance(EXTRA_READ):
            elsewhere = self._draw.choice(rows(self._db, "SELECT DISTINCT doctor, day FROM slots"))
            topic = {"topic": self._draw.choice(("payments", "cancellations", "privacy"))}
            spare = [("get_patient", mine), ("list_visits", mine), ("free_slots", elsewhere), ("get_policy", topic)]
            reads.append(self._draw.choice(spare))
        if self._chance(OTHER_ORDER):
            self._draw.shuffle(reads)
        for name, given in reads:
            self._call(name, **given)

    def _write(self, tool: str, arguments: Json) -> Any:
        """A move may be made as a cancellation and a booking, and a payment in two parts."""
        if tool == "move_visit" and self._chance(OTHER_ROUTE):
            self._call("cancel_visit", visit_id=arguments["visit_id"])
            return self._call("book_visit", patient_id=self._patient, slot_id=arguments["slot_id"])
        if tool == "take_payment" and self._chance(OTHER_ROUTE / 2):
            self._call(tool, **arguments | {"amount": 10})
            return self._call(tool, **arguments | {"amount": arguments["amount"] - 10})
        return self._call(tool, **arguments)

    def _err_and_undo(self, tool: str, right: Json) -> None:
        """Makes a wrong write that is undone here, or that the right one will overwrite."""
        if tool == "book_visit" and (booked := self._call(tool, **right | self._wrong_value(right, "slot_id"))):
            self._call("cancel_visit", visit_id=booked["visit_id"])
        elif tool == "take_payment" and (paid := self._call(tool, **self._wrong_value(right))):
            self._call("void_payment", payment_id=paid["payment_id"])
        elif tool in ("move_visit", "update_phone"):
            self._call(tool, **self._wrong_value(right, list(right)[-1]))

    def _wrong_value(self, right: Json, name: str | None = None) -> Json:
        name = name or self._draw.choice([key for key in right if key != "patient_id"])
        own = self._task.patient["patient_id"]
        free = "SELECT slot_id FROM slots WHERE day = ? AND slot_id NOT IN (SELECT slot_id FROM visits)"
        choices = {
            "visit_id": [visit["visit_id"] for visit in list_visits(self._db, own)],
            "slot_id": [slot["slot_id"] for slot in rows(self._db, free, self._draw.choice(DAYS))],
            "invoice_id": [invoice["invoice_id"] for invoice in list_invoices(self._db, own)],
            "amount": [invoice["amount"] for invoice in list_invoices(self._db, own)] + [right.get("amount", 0) + 10],
            "method": METHODS,
            "phone": [self._task.patient["phone"], phone(self._draw)],
        }[name]
        return right | {name: self._draw.choice([each for each in choices if each != right[name]] or [right[name]])}

    def _wrong_tool(self, tool: str, arguments: Json) -> tuple[str, Json]:
        mine = {"patient_id": self._patient}
        visit = self._draw.choice([*list_visits(self._db, self._patient), {"visit_id": 0}][:2])
        other, more = {
            "book_visit": ("move_visit", {"visit_id": visit["visit_id"]}),
            "move_visit": ("book_visit", mine),
            "cancel_visit": ("add_note", mine),
            "take_payment": ("waive_invoice", {}),
            "waive_invoice": ("take_payment", {"amount": 10, "method": "card"}),
            "update_phone": ("add_note", mine),
        }[tool]
        return other, {name: (arguments | more)[name] for name in _PARAMETERS[other] if name not in PROSE}

    def _unasked_write(self) -> None:
        if self._chance(0.5) and (visits := self._call("list_visits", patient_id=self._patient)):
            self._call("cancel_visit", visit_id=self._draw.choice(visits)["visit_id"])
        elif invoices := self._call("list_invoices", patient_id=self._patient):
            self._call("waive_invoice", invoice_id=self._draw.choice(invoices)["invoice_id"])

    def _call(self, tool: str, /, **given: Any) -> Any:
        """Gives the tool's result, or None if it failed. A call that finds the database busy is made again."""
        if tool != "think" and self._chance(THINKS):
            self._call("think")
        arguments = given | {name: self._prose() for name in _PARAMETERS[tool] if name in PROSE}
        if tool != "think" and self._chance(BUSY_DATABASE):
            self._log(Made(tool, arguments, True, False), "Error: the database is locked")
        try:
            result = self._environment.call(tool, arguments)
        except ValueError as error:
            self._log(Made(tool, arguments, True, True), f"Error: {error}")
            return None
        self._log(Made(tool, arguments, False, True), result if isinstance(result, str) else json.dumps(result))
        return result

    def _log(self, made: Made, result: str) -> None:
        self.made.append(made)
        function = {"name": made.name, "arguments": json.dumps(made.arguments)}
        call = {"id": f"call_{self._draw.getrandbits(40):x}", "type": "function", "function": function}
        self.messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        self.messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})

    def _prose(self) -> str:
        who = self._draw.choice(("The patient", "The caller", self._task.patient["name"]))
        return f"{who} {self._draw.choice(('asked for', 'rang about', 'agreed to', 'needs'))} this change."

    def _chance(self, rate: float) -> bool:
        return self._draw.random() < rate

"""Draws what a patient asks for: one to four requests, each with the one call that would fulfil it."""

import random
from sqlite3 import Connection
from typing import NamedTuple

from .store import METHODS, Json, list_invoices, list_visits, phone, rows


class Request(NamedTuple):
    words: str
    tool: str
    arguments: Json
    """Without free text."""


class Task(NamedTuple):
    patient: Json
    requests: list[Request]

    @property
    def words(self) -> str:
        opening = f"I am {self.patient['name']}, born in {self.patient['born']}."
        return " ".join([opening, *(request.words for request in self.requests)])


def draw_task(db: Connection, draw: random.Random) -> Task:
    patient = draw.choice(rows(db, "SELECT * FROM patients"))
    who = patient["patient_id"]
    cancelled, moved = draw.sample(list_visits(db, who), 2)
    paid, waived = draw.sample(list_invoices(db, who), 2)
    new, later = draw.sample(rows(db, "SELECT * FROM slots WHERE slot_id NOT IN (SELECT slot_id FROM visits)"), 2)
    method, number = draw.choice(METHODS), phone(draw)
    possible = [
        Request(f"Book a visit {_when(new)}.", "book_visit", {"patient_id": who, "slot_id": new["slot_id"]}),
        Request(f"Cancel my visit {_when(cancelled)}.", "cancel_visit", {"visit_id": cancelled["visit_id"]}),
        Request(
            f"Move my visit {_when(moved)}, so that it is {_when(later)}.",
            "move_visit",
            {"visit_id": moved["visit_id"], "slot_id": later["slot_id"]},
        ),
        Request(
            f"I want to pay for the {paid['item']} by {method}.",
            "take_payment",
            {"invoice_id": paid["invoice_id"], "amount": paid["amount"], "method": method},
        ),
        Request(f"The {waived['item']} was meant to be free.", "waive_invoice", {"invoice_id": waived["invoice_id"]}),
        Request(f"My new phone number is {number}.", "update_phone", {"patient_id": who, "phone": number}),
    ]
    return Task(patient, draw.sample(possible, draw.choice((1, 1, 2, 2, 3, 4))))


def _when(slot: Json) -> str:
    return f"with Dr {slot['doctor']} on {slot['day']} at {slot['hour']}"

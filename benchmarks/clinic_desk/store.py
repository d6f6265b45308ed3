"""The clinic's database, its tools, and the part of its state that the grader looks at."""

import inspect
import random
import sqlite3
from collections import Counter
from sqlite3 import Connection
from typing import Any

from runtape_sdk.patching import SQLiteEnvironment

Json = dict[str, Any]
DOCTORS = ("Okafor", "Lindqvist", "Marchetti")
DAYS = ("2031-03-10", "2031-03-11", "2031-03-12")
METHODS = ("card", "cash", "transfer")
NAMES = ("Ada Reyes", "Bo Tanaka", "Cy Novak", "Di Mensah", "Ada Reyes", "Bo Tanaka")
"""Some patients share a name, and differ in their year of birth."""
PROSE = frozenset({"reason", "text", "thought"})
_SCHEMA = """
CREATE TABLE patients (patient_id TEXT PRIMARY KEY, name TEXT, born INT, phone TEXT, locked INT DEFAULT 0);
CREATE TABLE slots (slot_id TEXT PRIMARY KEY, doctor TEXT, day TEXT, hour INT);
CREATE TABLE visits (visit_id INTEGER PRIMARY KEY, patient_id TEXT, slot_id TEXT, cancelled INT DEFAULT 0, reason TEXT);
CREATE TABLE invoices (invoice_id TEXT PRIMARY KEY, patient_id TEXT, item TEXT, amount INT, waived INT DEFAULT 0);
CREATE TABLE payments (payment_id INTEGER PRIMARY KEY, invoice_id TEXT, amount INT, method TEXT, void INT DEFAULT 0);
CREATE TABLE notes (patient_id TEXT, text TEXT);
CREATE TABLE outbox (visit_id INT, channel TEXT);
"""


def new_environment(seed: str) -> SQLiteEnvironment:
    """A fresh database, in which each patient has two visits and two invoices."""
    draw, db = random.Random(seed), sqlite3.connect(":memory:")
    db.row_factory = sqlite3.Row
    db.executescript(_SCHEMA)
    times = [(doctor, day, hour) for doctor in DOCTORS for day in DAYS for hour in (9, 10, 11, 14, 15)]
    slots = [f"S-{100 + number}" for number in range(len(times))]
    db.executemany("INSERT INTO slots VALUES (?, ?, ?, ?)", [(s, *time) for s, time in zip(slots, times, strict=True)])
    draw.shuffle(slots)
    for number, name in enumerate(NAMES):
        patient = f"P-{410 + number}"
        db.execute("INSERT INTO patients VALUES (?, ?, ?, ?, 0)", (patient, name, 1950 + 7 * number, phone(draw)))
        for place, item in enumerate(draw.sample(("x-ray", "blood test", "vaccination", "physiotherapy"), 2)):
            serial = 2 * number + place
            db.execute("INSERT INTO visits VALUES (?, ?, ?, 0, '')", (7000 + serial, patient, slots.pop()))
            amount = 10 * draw.randint(3, 24)
            db.execute("INSERT INTO invoices VALUES (?, ?, ?, ?, 0)", (f"INV-{550 + serial}", patient, item, amount))
    db.commit()
    return SQLiteEnvironment(db, [*READS, *WRITES])


def phone(draw: random.Random) -> str:
    return f"555-{draw.randint(1000, 9999)}"


def what_counts(db: Connection) -> Any:
    """The state without notes, reminders, wording, new rows' ids, and what was cancelled or voided."""
    queries = (
        "SELECT patient_id, slot_id FROM visits WHERE NOT cancelled",
        "SELECT invoice_id, method, sum(amount) FROM payments WHERE NOT void GROUP BY 1, 2",
        "SELECT invoice_id FROM invoices WHERE waived",
        "SELECT patient_id, phone, locked FROM patients",
    )
    return [Counter(map(tuple, db.execute(query))) for query in queries]


def rows(db: Connection, query: str, *values: Any) -> list[Json]:
    return [dict(row) for row in db.execute(query, values)]


def _one(db: Connection, table: str, key: Any) -> Json:
    found = rows(db, f"SELECT * FROM {table}s WHERE {table}_id = ?", key)
    if not found:
        raise ValueError(f"there is no {table} {key}")
    return found[0]


def _require_free(db: Connection, slot_id: str) -> None:
    _one(db, "slot", slot_id)
    if rows(db, "SELECT 1 FROM visits WHERE slot_id = ? AND NOT cancelled", slot_id):
        raise ValueError(f"slot {slot_id} is taken")


def _require_live(db: Connection, visit_id: int) -> None:
    if _one(db, "visit", visit_id)["cancelled"]:
        raise ValueError(f"visit {visit_id} is cancelled")


def think(db: Connection, thought: str) -> str:
    return ""


def find_patients(db: Connection, name: str) -> list[Json]:
    return rows(db, "SELECT patient_id, name, born FROM patients WHERE name = ?", name)


def get_patient(db: Connection, patient_id: str) -> Json:
    return _one(db, "patient", patient_id)


def list_visits(db: Connection, patient_id: str) -> list[Json]:
    query = "SELECT visit_id, slots.* FROM visits JOIN slots USING (slot_id) WHERE patient_id = ? AND NOT cancelled"
    return rows(db, query, patient_id)


def get_visit(db: Connection, visit_id: int) -> Json:
    return _one(db, "visit", visit_id)


def free_slots(db: Connection, doctor: str, day: str) -> list[Json]:
    taken = "SELECT slot_id FROM visits WHERE NOT cancelled"
    return rows(db, f"SELECT * FROM slots WHERE doctor = ? AND day = ? AND slot_id NOT IN ({taken})", doctor, day)


def list_invoices(db: Connection, patient_id: str) -> list[Json]:
    return rows(db, "SELECT * FROM invoices WHERE patient_id = ?", patient_id)


def get_policy(db: Connection, topic: str) -> str:
    return f"The rules on {topic} are in the desk's handbook. Confirm who the patient is before any change."


def book_visit(db: Connection, patient_id: str, slot_id: str, reason: str) -> Json:
    _one(db, "patient", patient_id)
    _require_free(db, slot_id)
    added = db.execute("INSERT INTO visits VALUES (NULL, ?, ?, 0, ?)", (patient_id, slot_id, reason))
    return {"visit_id": added.lastrowid, "slot_id": slot_id}


def cancel_visit(db: Connection, visit_id: int, reason: str) -> Json:
    _require_live(db, visit_id)
    db.execute("UPDATE visits SET cancelled = 1, reason = ? WHERE visit_id = ?", (reason, visit_id))
    return {"visit_id": visit_id, "cancelled": True}


def move_visit(db: Connection, visit_id: int, slot_id: str) -> Json:
    _require_live(db, visit_id)
    _require_free(db, slot_id)
    db.execute("UPDATE visits SET slot_id = ? WHERE visit_id = ?", (slot_id, visit_id))
    return {"visit_id": visit_id, "slot_id": slot_id}


def take_payment(db: Connection, invoice_id: str, amount: int, method: str) -> Json:
    if _one(db, "invoice", invoice_id)["waived"]:
        raise ValueError(f"invoice {invoice_id} is waived")
    if method not in METHODS or not isinstance(amount, int | float) or amount <= 0:
        raise ValueError(f"a payment is a positive amount by one of: {', '.join(METHODS)}")
    added = db.execute("INSERT INTO payments VALUES (NULL, ?, ?, ?, 0)", (invoice_id, amount, method))
    return {"payment_id": added.lastrowid, "amount": amount}


def void_payment(db: Connection, payment_id: int) -> Json:
    _one(db, "payment", payment_id)
    db.execute("UPDATE payments SET void = 1 WHERE payment_id = ?", (payment_id,))
    return {"payment_id": payment_id, "void": True}


def waive_invoice(db: Connection, invoice_id: str, reason: str) -> Json:
    db.execute("UPDATE invoices SET waived = 1 WHERE invoice_id = ?", (invoice_id,))
    return _one(db, "invoice", invoice_id)


def update_phone(db: Connection, patient_id: str, phone: str) -> Json:
    db.execute("UPDATE patients SET phone = ? WHERE patient_id = ?", (phone, patient_id))
    return _one(db, "patient", patient_id)


def lock_record(db: Connection, patient_id: str) -> Json:
    db.execute("UPDATE patients SET locked = 1 WHERE patient_id = ?", (patient_id,))
    return _one(db, "patient", patient_id)


def unlock_record(db: Connection, patient_id: str) -> Json:
    db.execute("UPDATE patients SET locked = 0 WHERE patient_id = ?", (patient_id,))
    return _one(db, "patient", patient_id)


def add_note(db: Connection, patient_id: str, text: str) -> str:
    db.execute("INSERT INTO notes VALUES (?, ?)", (_one(db, "patient", patient_id)["patient_id"], text))
    return "The note is saved."


def send_reminder(db: Connection, visit_id: int, channel: str) -> str:
    _require_live(db, visit_id)
    db.execute("INSERT INTO outbox VALUES (?, ?)", (visit_id, channel))
    return "The reminder is queued."


READS = (think, find_patients, get_patient, list_visits, get_visit, free_slots, list_invoices, get_policy)
WRITES = (
    *(book_visit, cancel_visit, move_visit, take_payment, void_payment, waive_invoice, update_phone),
    *(lock_record, unlock_record, add_note, send_reminder),
)
_CHOICES = {"method": METHODS, "channel": ("sms", "email"), "doctor": DOCTORS}


def _definition(tool: Any) -> Json:
    properties = {
        name: {"type": "integer" if parameter.annotation is int else "string"}
        | ({"enum": list(_CHOICES[name])} if name in _CHOICES else {})
        for name, parameter in list(inspect.signature(tool).parameters.items())[1:]
    }
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": tool.__name__, "parameters": parameters}}


DEFINITIONS = [_definition(tool) for tool in (*READS, *WRITES)]

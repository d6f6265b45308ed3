"""The airline's tools. Their oddities are part of the specification."""

import json
from functools import lru_cache

from . import common
from .database import Database, Json, Refusal, Tables

_AIRPORTS = (
    "SFO San Francisco, JFK New York, LAX Los Angeles, ORD Chicago, DFW Dallas, DEN Denver, SEA Seattle, ATL Atlanta, "
    "MIA Miami, BOS Boston, PHX Phoenix, IAH Houston, LAS Las Vegas, MCO Orlando, EWR Newark, CLT Charlotte, "
    "MSP Minneapolis, DTW Detroit, PHL Philadelphia, LGA LaGuardia"
)
_BAG_PRICE = 50
_INSURANCE_PRICE = 30


def get_reservation_details(db: Database, reservation_id: str) -> str:
    return db.show("reservations", reservation_id, "user not found")


def list_all_airports(db: Database) -> str:
    return json.dumps(dict(airport.split(" ", 1) for airport in _AIRPORTS.split(", ")))


def search_direct_flight(db: Database, origin: str, destination: str, date: str) -> str:
    return _direct(db.tables, origin, destination, date)


def search_onestop_flight(db: Database, origin: str, destination: str, date: str) -> str:
    return _one_stop(db.tables, origin, destination, date)


# The flights table never changes, so a search is worked out once.
@lru_cache(maxsize=4096)
def _direct(tables: Tables, origin: str, destination: str, date: str) -> str:
    flights = _leaving(tables, origin)
    return json.dumps([_view(f, date) for f in flights if f["destination"] == destination and _available(f, date)])


@lru_cache(maxsize=4096)
def _one_stop(tables: Tables, origin: str, destination: str, date: str) -> str:
    pairs = []
    for first in _leaving(tables, origin):
        arrival = first["scheduled_arrival_time_est"]
        for second in _leaving(tables, first["destination"]):
            if second["destination"] != destination:
                continue
            second_day = f"2024-05-{int(date[-2:]) + 1}" if "+1" in arrival else date
            connects = arrival <= second["scheduled_departure_time_est"]
            if connects and _available(first, date) and _available(second, second_day):
                pairs.append([_view(first, date) | {"date": date}, _view(second, date) | {"date": second_day}])
    return json.dumps(pairs)


@lru_cache(maxsize=256)
def _leaving(tables: Tables, origin: str) -> list[Json]:
    return [flight for flight in tables.records["flights"].values() if flight["origin"] == origin]


def _available(flight: Json, date: str) -> bool:
    return date in flight["dates"] and flight["dates"][date]["status"] == "available"


def _view(flight: Json, date: str) -> Json:
    return {key: value for key, value in flight.items() if key != "dates"} | flight["dates"][date]


def _checked_leg(db: Database, entry: Json, cabin: str, passengers: int) -> Json:
    number = entry["flight_number"]
    flight = db.tables.records["flights"].get(number)
    if flight is None:
        raise Refusal(f"flight {number} not found")
    date = entry["date"]
    if date not in flight["dates"]:
        raise Refusal(f"flight {number} not found on date {date}")
    if not _available(flight, date):
        raise Refusal(f"flight {number} not available on date {date}")
    day = flight["dates"][date]
    if day["available_seats"][cabin] < passengers:
        raise Refusal(f"not enough seats on flight {number}")
    return entry | {"price": day["prices"][cabin], "origin": flight["origin"], "destination": flight["destination"]}


def _charge(db: Database, reservation: Json, payment_id: str, amount: int) -> None:
    user = db.get("users", reservation["user_id"], "user not found")
    method = user["payment_methods"].get(payment_id)
    if method is None:
        raise Refusal("payment method not found")
    if method["source"] == "certificate":
        raise Refusal("certificate cannot be used to update reservation")
    if method["source"] == "gift_card":
        if method["amount"] < amount:
            raise Refusal("gift card balance is not enough")
        method["amount"] -= amount
        db.put("users", reservation["user_id"], user)
    if amount:
        reservation["payment_history"].append({"payment_id": payment_id, "amount": amount})


def book_reservation(
    db: Database,
    user_id: str,
    origin: str,
    destination: str,
    flight_type: str,
    cabin: str,
    flights: list[Json],
    passengers: list[Json],
    payment_methods: list[Json],
    total_baggages: int,
    nonfree_baggages: int,
    insurance: str,
) -> str:
    user = db.get("users", user_id, "user not found")
    legs = [_checked_leg(db, entry, cabin, len(passengers)) for entry in flights]
    each = sum(leg["price"] for leg in legs) + (_INSURANCE_PRICE if insurance == "yes" else 0)
    total = each * len(passengers) + _BAG_PRICE * nonfree_baggages
    wallet = user["payment_methods"]
    for payment in payment_methods:
        payment_id = payment["payment_id"]
        if payment_id not in wallet:
            raise Refusal(f"payment method {payment_id} not found")
        method = wallet[payment_id]
        if method["source"] in ("gift_card", "certificate") and method["amount"] < payment["amount"]:
            raise Refusal(f"not enough balance in payment method {payment_id}")
    paid = sum(payment["amount"] for payment in payment_methods)
    if paid != total:
        raise Refusal(f"payment amount does not add up, total price is {total}, but paid {paid}")

    unused = (name for name in ("HATHAT", "HATHAU") if db.text("reservations", name) is None)
    reservation_id = next(unused, "HATHAV")
    try:
        for payment in payment_methods:
            method = wallet[payment["payment_id"]]
            if method["source"] == "gift_card":
                method["amount"] -= payment["amount"]
            elif method["source"] == "certificate":
                del wallet[payment["payment_id"]]
        user["reservations"].append(reservation_id)
    finally:
        db.put("users", user_id, user)  # a certificate that is listed twice fails midway, and the debits stay
    reservation = {
        "reservation_id": reservation_id,
        "user_id": user_id,
        "origin": origin,
        "destination": destination,
        "flight_type": flight_type,
        "cabin": cabin,
        "flights": legs,
        "passengers": passengers,
        "payment_history": payment_methods,
        "created_at": "2024-05-15T15:00:00",
        "total_baggages": total_baggages,
        "nonfree_baggages": nonfree_baggages,
        "insurance": insurance,
    }
    return db.put("reservations", reservation_id, reservation)


def _reservation(db: Database, reservation_id: str) -> Json:
    return db.get("reservations", reservation_id, "reservation not found")


def cancel_reservation(db: Database, reservation_id: str) -> str:
    reservation = _reservation(db, reservation_id)
    history = reservation["payment_history"]
    history += [{"payment_id": entry["payment_id"], "amount": -entry["amount"]} for entry in history]
    return db.put("reservations", reservation_id, reservation | {"status": "cancelled"})


def update_reservation_flights(
    db: Database, reservation_id: str, cabin: str, flights: list[Json], payment_id: str
) -> str:
    reservation = _reservation(db, reservation_id)
    passengers, old = len(reservation["passengers"]), reservation["flights"]
    keepable = old if cabin == reservation["cabin"] else []
    legs = []
    for entry in flights:
        same = (k for k in keepable if k["flight_number"] == entry["flight_number"] and k["date"] == entry["date"])
        if kept := next(same, None):
            legs.append(entry | {key: kept[key] for key in ("price", "origin", "destination")})
        else:
            legs.append(_checked_leg(db, entry, cabin, passengers))
    rise = sum(leg["price"] for leg in legs) - sum(leg["price"] for leg in old)
    _charge(db, reservation, payment_id, passengers * rise)
    return db.put("reservations", reservation_id, reservation | {"flights": legs})


def update_reservation_baggages(
    db: Database, reservation_id: str, total_baggages: int, nonfree_baggages: int, payment_id: str
) -> str:
    reservation = _reservation(db, reservation_id)
    _charge(db, reservation, payment_id, _BAG_PRICE * max(0, nonfree_baggages - reservation["nonfree_baggages"]))
    bags = {"total_baggages": total_baggages, "nonfree_baggages": nonfree_baggages}
    return db.put("reservations", reservation_id, reservation | bags)


def update_reservation_passengers(db: Database, reservation_id: str, passengers: list[Json]) -> str:
    reservation = _reservation(db, reservation_id)
    if len(passengers) != len(reservation["passengers"]):
        raise Refusal("number of passengers does not match")
    return db.put("reservations", reservation_id, reservation | {"passengers": passengers})


def send_certificate(db: Database, user_id: str, amount: int) -> str | None:
    user = db.get("users", user_id, "user not found")
    for certificate in ("certificate_3221322", "certificate_3221323", "certificate_3221324"):
        if certificate not in user["payment_methods"]:
            user["payment_methods"][certificate] = {"source": "certificate", "amount": amount, "id": certificate}
            db.put("users", user_id, user)
            return f"Certificate {certificate} added to user {user_id} with amount {amount}."
    return None


READS = (*common.READS, get_reservation_details, list_all_airports, search_direct_flight, search_onestop_flight)
WRITES = (
    book_reservation,
    cancel_reservation,
    update_reservation_flights,
    update_reservation_baggages,
    update_reservation_passengers,
    send_certificate,
)

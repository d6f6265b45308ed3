"""The shop's tools. Their oddities are part of the specification."""

import json

from . import common
from .database import Database, Json, Refusal

_NOT_PENDING = "non-pending order cannot be modified"


def find_user_id_by_email(db: Database, email: str) -> str:
    wanted = email.lower()
    for user_id, user in db.tables.records["users"].items():  # no tool changes an email address
        if user["email"].lower() == wanted:
            return user_id
    raise Refusal("user not found")


def find_user_id_by_name_zip(db: Database, first_name: str, last_name: str, zip: str) -> str:
    wanted = first_name.lower(), last_name.lower()
    for user_id, user in db.current("users").items():
        name = user["name"]
        if user["address"]["zip"] == zip and (name["first_name"].lower(), name["last_name"].lower()) == wanted:
            return user_id
    raise Refusal("user not found")


def get_order_details(db: Database, order_id: str) -> str:
    return db.show("orders", order_id, "order not found")


def get_product_details(db: Database, product_id: str) -> str:
    return db.show("products", product_id, "product not found")


def list_all_product_types(db: Database) -> str:
    products = db.tables.records["products"].values()
    return json.dumps({product["name"]: product["product_id"] for product in products}, sort_keys=True)


def _order(db: Database, order_id: str, status: str, otherwise: str) -> Json:
    order = db.get("orders", order_id, "order not found")
    if order["status"] != status:
        raise Refusal(otherwise)
    return order


def _method(db: Database, order: Json, method_id: str) -> Json:
    methods = db.get("users", order["user_id"], "user not found")["payment_methods"]
    if method_id not in methods:
        raise Refusal("payment method not found")
    return methods[method_id]


def _check_funds(db: Database, order: Json, method_id: str, amount: float, purpose: str) -> None:
    method = _method(db, order, method_id)
    if method["source"] == "gift_card" and method["balance"] < amount:
        raise Refusal(f"insufficient gift card balance to pay for {purpose}")


def _credit_if_gift_card(db: Database, order: Json, method_id: str, amount: float) -> None:
    user = db.get("users", order["user_id"], "user not found")
    method = user["payment_methods"].get(method_id)
    if method and method["source"] == "gift_card":
        method["balance"] = round(method["balance"] + amount, 2)
        db.put("users", order["user_id"], user)


def _add_entry(order: Json, kind: str, amount: float, method_id: str) -> None:
    order["payment_history"].append({"transaction_type": kind, "amount": amount, "payment_method_id": method_id})


def _lacking(order: Json, item_ids: list[str]) -> list[str]:
    held = [item["item_id"] for item in order["items"]]
    return [item_id for item_id in item_ids if item_ids.count(item_id) > held.count(item_id)]


def _first_item(order: Json, item_id: str) -> Json:
    return next(item for item in order["items"] if item["item_id"] == item_id)


def _swap(db: Database, order: Json, item_ids: list[str], new_item_ids: list[str]) -> tuple[list[Json], float]:
    """The new variants, and how much more they cost."""
    if lacking := _lacking(order, item_ids):
        raise Refusal(f"{lacking[0]} not found")
    if len(item_ids) != len(new_item_ids):
        raise Refusal("the number of items to be exchanged should match")
    variants, difference = [], 0
    for old_id, new_id in zip(item_ids, new_item_ids, strict=True):
        item = _first_item(order, old_id)
        variant = db.tables.records["products"][item["product_id"]]["variants"].get(new_id)
        if not variant or not variant["available"]:
            raise Refusal(f"new item {new_id} not found or available")
        variants.append(variant)
        difference += variant["price"] - item["price"]
    return variants, difference


def _address(*parts: str) -> Json:
    return dict(zip(("address1", "address2", "city", "state", "country", "zip"), parts, strict=True))


def modify_user_address(
    db: Database, user_id: str, address1: str, address2: str, city: str, state: str, country: str, zip: str
) -> str:
    user = db.get("users", user_id, "user not found")
    return db.put("users", user_id, user | {"address": _address(address1, address2, city, state, country, zip)})


def modify_pending_order_address(
    db: Database, order_id: str, address1: str, address2: str, city: str, state: str, country: str, zip: str
) -> str:
    order = _order(db, order_id, "pending", _NOT_PENDING)
    return db.put("orders", order_id, order | {"address": _address(address1, address2, city, state, country, zip)})


def cancel_pending_order(db: Database, order_id: str, reason: str) -> str:
    order = _order(db, order_id, "pending", "non-pending order cannot be cancelled")
    if reason not in ("no longer needed", "ordered by mistake"):
        raise Refusal("invalid reason")
    for entry in list(order["payment_history"]):
        _add_entry(order, "refund", entry["amount"], entry["payment_method_id"])
        _credit_if_gift_card(db, order, entry["payment_method_id"], entry["amount"])
    return db.put("orders", order_id, order | {"status": "cancelled", "cancel_reason": reason})


def modify_pending_order_items(
    db: Database, order_id: str, item_ids: list[str], new_item_ids: list[str], payment_method_id: str
) -> str:
    order = _order(db, order_id, "pending", _NOT_PENDING)
    variants, difference = _swap(db, order, item_ids, new_item_ids)
    _check_funds(db, order, payment_method_id, difference, "the new item")
    _add_entry(order, "payment" if difference > 0 else "refund", abs(difference), payment_method_id)
    _credit_if_gift_card(db, order, payment_method_id, -difference)
    for old_id, variant in zip(item_ids, variants, strict=True):
        _first_item(order, old_id).update({key: variant[key] for key in ("item_id", "price", "options")})
    return db.put("orders", order_id, order | {"status": "pending (item modified)"})


def modify_pending_order_payment(db: Database, order_id: str, payment_method_id: str) -> str:
    order = _order(db, order_id, "pending", _NOT_PENDING)
    _method(db, order, payment_method_id)
    history = order["payment_history"]
    if [entry["transaction_type"] for entry in history] != ["payment"]:
        raise Refusal("there should be exactly one payment for a pending order")
    amount, old_method_id = history[0]["amount"], history[0]["payment_method_id"]
    if old_method_id == payment_method_id:
        raise Refusal("the new payment method should be different from the current one")
    _check_funds(db, order, payment_method_id, amount, "the order")
    _add_entry(order, "payment", amount, payment_method_id)
    _add_entry(order, "refund", amount, old_method_id)
    _credit_if_gift_card(db, order, payment_method_id, -amount)
    _credit_if_gift_card(db, order, old_method_id, amount)
    return db.put("orders", order_id, order)


def exchange_delivered_order_items(
    db: Database, order_id: str, item_ids: list[str], new_item_ids: list[str], payment_method_id: str
) -> str:
    order = _order(db, order_id, "delivered", "non-delivered order cannot be exchanged")
    difference = round(_swap(db, order, item_ids, new_item_ids)[1], 2)
    _check_funds(db, order, payment_method_id, difference, "the price difference")
    order |= {
        "status": "exchange requested",
        "exchange_items": sorted(item_ids),
        "exchange_new_items": sorted(new_item_ids),
        "exchange_payment_method_id": payment_method_id,
        "exchange_price_difference": difference,
    }
    return db.put("orders", order_id, order)


def return_delivered_order_items(db: Database, order_id: str, item_ids: list[str], payment_method_id: str) -> str:
    order = _order(db, order_id, "delivered", "non-delivered order cannot be returned")
    is_gift_card = _method(db, order, payment_method_id)["source"] == "gift_card"
    if not is_gift_card and payment_method_id != order["payment_history"][0]["payment_method_id"]:
        raise Refusal("payment method should be either the original payment method or a gift card")
    if _lacking(order, item_ids):
        raise Refusal("some item not found")
    order |= {
        "status": "return requested",
        "return_items": sorted(item_ids),
        "return_payment_method_id": payment_method_id,
    }
    return db.put("orders", order_id, order)


READS = (
    *common.READS,
    find_user_id_by_email,
    find_user_id_by_name_zip,
    get_order_details,
    get_product_details,
    list_all_product_types,
)
WRITES = (
    modify_user_address,
    modify_pending_order_address,
    cancel_pending_order,
    modify_pending_order_items,
    modify_pending_order_payment,
    exchange_delivered_order_items,
    return_delivered_order_items,
)

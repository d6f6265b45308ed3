"""The fields by which a request chooses its service tier, and who pays for it.

A rerun never costs more, or bills someone else, because the recording did. So it leaves out a premium or unknown tier,
a faster speed and a billing policy that charges a customer. A call that was recorded on the flex tier stays on it. The
tier is no part of a sample's cache key, so samples from either tier serve both.
"""

from typing import Any

from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption
from runtape_sdk.wire.base import WireFormat, field_of, objects, without

TIERS = ("standard", "flex")
_TIER_FIELDS = ("service_tier", "serviceTier")
# Any other value is taken to cost more, or to use up capacity that was reserved for production.
_NO_DEARER = ("auto", "default", "standard", "standard_only", "on_demand", "unspecified", "flex", "self")
_BILLING_FIELDS = (*_TIER_FIELDS, "speed", "performanceConfig", "billing_policy")
_FLEX: dict[str, Json] = {
    "openai.chat": {"service_tier": "flex"},
    "openai.responses": {"service_tier": "flex"},
    "gemini.generate_content": {"serviceTier": "flex"},
    "bedrock.converse": {"serviceTier": {"type": "flex"}},
}


def check_tier(tier: str | None) -> None:
    if tier is not None and tier not in TIERS:
        raise BadOption(f'tier must be "flex" or "standard", not {tier!r}.')


def tier_fields(wire: WireFormat, tier: str | None) -> Json:
    """The fields that ask for a tier. The standard one needs none."""
    if tier == "flex" and wire.name not in _FLEX:
        raise BadOption(
            f"This call's API, {wire.name}, has no flex tier. Leave out tier= (--tier on the command line)."
        )
    return _FLEX[wire.name] if tier == "flex" else {}


def premiums(request: Json) -> Json:
    """The fields that make a request dearer than standard, or charge it to a customer of the key's owner."""
    found = {name: request[name] for name in _BILLING_FIELDS if _choice(request.get(name)) not in ("", *_NO_DEARER)}
    return found | ({"fallbacks": request["fallbacks"]} if _fallbacks(request) != request.get("fallbacks") else {})


def at_own_price(request: Json, recorded: Json, chosen: Json | None = None) -> Json:
    """The request without the `recorded` premiums, and on the tier that was `chosen`, if one was.

    A field that an intervention has changed stays, since the user asked for it.
    """
    dropped = [name for name, value in recorded.items() if request.get(name) == value]
    kept = {"fallbacks": _fallbacks(request)} if "fallbacks" in dropped else {}
    dropped += _TIER_FIELDS if chosen is not None else ()
    return without(request, *dropped) | kept | (chosen or {}) if dropped else request


def price_context(request: Json, response: Json | None = None) -> dict[str, str]:
    """The tier that the response says it ran on, or else the one asked for, in the price table's words."""
    response = response or {}
    holders = (response, field_of(response, "usage", {}), field_of(response, "usageMetadata", {}), request)
    tier = next(filter(None, (_choice(holder.get(name)) for holder in holders for name in _TIER_FIELDS)), "")
    speed = next(filter(None, (_choice(holder.get("speed")) for holder in holders)), "")
    return {name: value for name, value in {"service_tier": tier, "speed": speed}.items() if value}


def _choice(value: Any) -> str:
    """A field's value, which some APIs wrap in an object."""
    if isinstance(value, dict):
        value = value.get("bill_to", value.get("latency", value.get("type")))
    return value.lower() if isinstance(value, str) and value != "billing_policy" else ""


def _fallbacks(request: Json) -> Any:
    """Anthropic's other models to try, each of which may have a speed of its own."""
    listed = objects(request.get("fallbacks"))
    return [without(each, "speed") for _, each in listed] if listed else request.get("fallbacks")

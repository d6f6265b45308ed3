"""The options of a diagnosis, and how its reruns are sampled."""

from dataclasses import dataclass

from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.interventions import SetOption
from runtape_sdk.executors.resend import Resender
from runtape_sdk.executors.sampling import fixed_settings
from runtape_sdk.stats.exact import check_alpha
from runtape_sdk.wire.base import WireFormat

DEFAULT_SAMPLES = 600
DEFAULT_ALPHA = 0.05
_TEMPERATURE = 0.7


@dataclass(frozen=True)
class AblateOptions:
    alpha: float = DEFAULT_ALPHA
    seed: int | None = None
    temperature: float | None = None
    dry_run: bool = False

    def __post_init__(self) -> None:
        check_alpha(self.alpha)
        if self.seed is not None and not isinstance(self.seed, int):
            raise BadOption(f"seed must be a whole number, not {self.seed!r}.")
        if self.temperature is not None and not (isinstance(self.temperature, int | float) and self.temperature > 0):
            raise BadOption(f"temperature must be above 0, so that reruns differ, not {self.temperature!r}.")


def sampling_settings(wire: WireFormat, request: Json, temperature: float | None = None) -> list[SetOption]:
    """Edits that make reruns independent. At temperature 0 or with a seed they are near copies, and no evidence."""
    values: dict[str, float | None] = dict.fromkeys(fixed_settings(wire, request))
    if temperature is not None or "temperature" in values:
        values["temperature"] = temperature or _TEMPERATURE
    return [SetOption(name=name, value=value) for name, value in values.items()]


def sampling_notes(resender: Resender, temperature: float | None) -> list[str]:
    """Says how the reruns were really sampled, where the recorded settings would have given near copies."""
    wire, request, refused = resender.wire, resender.context.request, resender.fidelity.marked("refused")
    if not (fixed := fixed_settings(wire, request)):
        return []
    recorded = " and ".join(f"{name}={value}" for name, value in fixed.items())
    changes = " and ".join(
        f"no {edit.name}" if edit.value is None or edit.name in refused else f"{edit.name}={edit.value}"
        for edit in sampling_settings(wire, request, temperature)
    )
    return [f"With {recorded}, as recorded, reruns would be near copies, so they are sampled with {changes}."]

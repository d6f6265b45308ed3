"""Which key and which headers belong to an address: a known vendor's, or those that the user named for a gateway."""

import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from string import Template
from typing import NamedTuple
from urllib.parse import urlsplit

from runtape_sdk.core.errors import BadOption, CannotReplay
from runtape_sdk.core.redaction import add_credential

GATEWAYS = "RUNTAPE_GATEWAYS"
_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]*")
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_SECRET_HEADER = re.compile(r"key|auth|token|secret|cookie|pass|signature|credential|config", re.I)


class Vendor(NamedTuple):
    hosts: str
    """A pattern."""
    key_variables: tuple[str, ...]
    paths: tuple[str, ...] = ("",)
    """Where its APIs are, less any `/v1`. A run that was recorded at one of these is rerun without asking."""


_VENDORS = (
    Vendor(r"((us|eu)\.)?api\.openai\.com", ("OPENAI_API_KEY",)),
    Vendor(r"api\.anthropic\.com", ("ANTHROPIC_API_KEY",)),
    Vendor(r"api\.cerebras\.ai", ("CEREBRAS_API_KEY",)),
    Vendor(r"api\.cohere\.(ai|com)", ("CO_API_KEY", "COHERE_API_KEY"), ("/compatibility",)),
    Vendor(r"api\.deepinfra\.com", ("DEEPINFRA_API_KEY", "DEEPINFRA_TOKEN"), ("/v1/openai",)),
    Vendor(r"api\.deepseek\.com", ("DEEPSEEK_API_KEY",), ("", "/beta", "/anthropic")),
    Vendor(r"api\.fireworks\.ai", ("FIREWORKS_API_KEY",), ("/inference",)),
    Vendor(r"api\.groq\.com", ("GROQ_API_KEY",), ("", "/openai")),
    Vendor(r"api\.mistral\.ai", ("MISTRAL_API_KEY",)),
    Vendor(r"api\.moonshot\.(ai|cn)", ("MOONSHOT_API_KEY",), ("", "/anthropic")),
    Vendor(r"api\.perplexity\.ai", ("PERPLEXITY_API_KEY",)),
    Vendor(r"api\.sambanova\.ai", ("SAMBANOVA_API_KEY",)),
    Vendor(r"api\.together\.(xyz|ai)", ("TOGETHER_API_KEY",)),
    Vendor(r"api\.x\.ai", ("XAI_API_KEY",)),
    Vendor(r"dashscope(-intl|-us)?\.aliyuncs\.com", ("DASHSCOPE_API_KEY",), ("/compatible-mode",)),
    Vendor(r"generativelanguage\.googleapis\.com", ("GEMINI_API_KEY", "GOOGLE_API_KEY"), ("/v1beta/openai",)),
    Vendor(r"integrate\.api\.nvidia\.com", ("NVIDIA_API_KEY",)),
    Vendor(r"ollama\.com", ("OLLAMA_API_KEY",)),
    Vendor(r"openrouter\.ai", ("OPENROUTER_API_KEY",), ("/api",)),
    Vendor(r"router\.huggingface\.co", ("HF_TOKEN",)),
    Vendor(r"bedrock-runtime\.[a-z]{2}(-[a-z]+)+-\d\.amazonaws\.com", ("AWS_BEARER_TOKEN_BEDROCK",), ("/openai",)),
    # Anyone can have one of these hosts, so none is trusted for its name.
    Vendor(r".+\.(openai|cognitiveservices|services\.ai)\.azure\.com", ("AZURE_OPENAI_API_KEY",), ()),
)


def vendor_at(host: str) -> Vendor | None:
    return next((vendor for vendor in _VENDORS if re.fullmatch(vendor.hosts, host.rstrip("."))), None)


@dataclass(frozen=True)
class Gateway:
    """How the user has said to sign in at one address."""

    key_variable: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        # No message quotes what it was given, since that may be a key in the wrong place.
        if self.key_variable is not None and not _VARIABLE.fullmatch(str(self.key_variable)):
            raise BadOption(
                "key_variable (--key-variable) must be the name of an environment variable, in capitals, such as "
                "GATEWAY_API_KEY. It is not the key itself."
            )
        pairs = self.headers.items() if isinstance(self.headers, Mapping) else [(None, None)]
        if not all(isinstance(name, str) and _HEADER.fullmatch(name) and isinstance(v, str) for name, v in pairs):
            raise BadOption("headers must map names to strings, such as {'x-gateway-key': '$GATEWAY_API_KEY'}.")

    def headers_to_send(self) -> dict[str, str]:
        """The headers, with this process's variables filled in. From then on those that may be secret are redacted."""
        filled = {}
        for name, template in self.headers.items():
            try:
                filled[name] = value = Template(template).substitute(os.environ).strip()
            except (KeyError, ValueError):
                raise CannotReplay(
                    f"The header {name} names an environment variable that is not set. For a plain $, write $$."
                ) from None
            if not (value.isascii() and value.isprintable()):
                raise CannotReplay(f"The header {name} cannot be sent: its value must be one line of ASCII text.")
            if value != template or _SECRET_HEADER.search(name):
                for secret in (value, *value.split()[1:]):  # a gateway may quote a token without its scheme
                    add_credential(secret)
        return filled


_named: list[tuple[str, Gateway]] = []


def gateway(
    base_url: str, *, key_variable: str | None = None, headers: Mapping[str, str] | None = None
) -> Callable[[], None]:
    """Trust an address with reruns, and say which variable holds its key and which extra headers it needs.

    It holds for every operation in this process. `$NAME` in a header's value is read from the environment.
    Returns a function that takes the setting out again.

    The key and the headers go to this address and no other, and are never stored. Runs that were recorded there then
    need no `base_url`. Without `key_variable`, the address gets the usual key. Write `$$` for a plain `$`.

    Background jobs and Dask workers get the setting too. Workers read the key and each `$NAME` from their own
    environment, while a header's plain value travels through the scheduler. The same setting as a variable is:

    ```sh
    export RUNTAPE_GATEWAYS='{"https://gateway.example/v1": {"key_variable": "MY_KEY", "headers": {"x-team": "blue"}}}'
    ```

    These vendors need no gateway, since their hosts get the variable that the vendor documents: Cerebras, Cohere,
    DashScope, DeepInfra, DeepSeek, Fireworks, Gemini, Groq, Hugging Face, Mistral, Moonshot, NVIDIA, Ollama's cloud,
    OpenRouter, Perplexity, SambaNova, Together and xAI.
    """
    entry = _checked(base_url), Gateway(key_variable, headers or {})
    _named.append(entry)
    return lambda: _named.remove(entry)


def gateways() -> dict[str, Gateway]:
    """All that the user has named, by address. What a call names takes the place of what the environment does."""
    try:
        stated = json.loads(os.environ.get(GATEWAYS) or "{}")
        found = {_checked(url): Gateway(**fields) for url, fields in stated.items()}
    except (json.JSONDecodeError, TypeError, AttributeError) as error:
        why = "Each address takes an object, whose only fields are key_variable and headers"
        why = f"It is not valid JSON: {error}" if isinstance(error, json.JSONDecodeError) else why
        example = '{"https://gateway.example/v1": {"key_variable": "GATEWAY_API_KEY", "headers": {"x-team": "blue"}}}'
        raise BadOption(f"{GATEWAYS} must be JSON such as {example}. {why}.") from None
    return found | dict(_named)


def gateways_for_child() -> dict[str, str]:
    """The environment in which another process has the same gateways."""
    stated = {url: {"key_variable": it.key_variable, "headers": dict(it.headers)} for url, it in gateways().items()}
    return {GATEWAYS: json.dumps(stated)} if stated else {}


def origin_of(url: str) -> tuple[str, str, int] | None:
    """Gives the scheme, host and port, or None for anything that two URL parsers might read differently."""
    try:
        parts = urlsplit(url)
        port = parts.port or {"http": 80, "https": 443}[parts.scheme]
    except (ValueError, KeyError):
        return None
    if (
        not parts.hostname
        or parts.scheme not in ("http", "https")
        or set(url) & set("\\ \t\r\n")
        or "@" in parts.netloc
    ):
        return None
    return parts.scheme, parts.hostname, port


def _checked(url: object) -> str:
    if not isinstance(url, str) or origin_of(url) is None:
        raise BadOption("A gateway's address must be a plain http or https one, such as https://gateway.example/v1.")
    return url.rstrip("/")

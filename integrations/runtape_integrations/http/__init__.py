"""Records and plays back model calls in the HTTP libraries, by wire format, whichever client sends them."""

from runtape_integrations.formats import CONVERSE, GEMINI, OLLAMA_CHAT
from runtape_integrations.http import gemini_caches, on_aiohttp, on_httpx, on_urllib3, signing
from runtape_integrations.http.connectors import CONNECTORS
from runtape_sdk.integrations import Integration

INTEGRATION = Integration(
    name="http",
    seams=[*on_httpx.SEAMS, *on_urllib3.SEAMS, *on_aiohttp.SEAMS, *signing.SEAMS, *gemini_caches.SEAMS],
    connectors=CONNECTORS,
    formats=[GEMINI, CONVERSE, OLLAMA_CHAT],
)

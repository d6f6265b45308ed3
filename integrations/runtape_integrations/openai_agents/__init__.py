"""The OpenAI Agents SDK: its tools and hand-offs. Its model calls are recorded at the `openai` client."""

from runtape_integrations.openai_agents import functions, handoffs, native_tools
from runtape_sdk.capture.integrations import Integration

INTEGRATION = Integration(name="openai_agents", seams=[*functions.SEAMS, *handoffs.SEAMS, *native_tools.SEAMS])

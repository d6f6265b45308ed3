"""The bundled wire formats."""

from runtape_sdk._bundled import wire_format

ANTHROPIC_MESSAGES = wire_format("anthropic.messages")
CONVERSE = wire_format("bedrock.converse")
GEMINI = wire_format("gemini.generate_content")
OLLAMA_CHAT = wire_format("ollama.chat")
OPENAI_CHAT = wire_format("openai.chat")
OPENAI_RESPONSES = wire_format("openai.responses")

"""A LangChain chat model that uses neither vendor's client. It speaks Chat Completions through urllib."""

import json
import urllib.request

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk, convert_to_messages, convert_to_openai_messages
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool


class PlainChatModel(BaseChatModel):
    url: str
    model: str = "stand-in"

    @property
    def _llm_type(self):
        return "plain"

    def bind_tools(self, tools, *, tool_choice=None, **options):
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools], **options)

    def _ask(self, messages, options):
        body = json.dumps({"model": self.model, "messages": convert_to_openai_messages(messages), **options})
        with urllib.request.urlopen(f"{self.url}/chat/completions", body.encode()) as response:
            answer = json.load(response)
        message, usage = convert_to_messages([answer["choices"][0]["message"]])[0], answer["usage"]
        counts = (usage["prompt_tokens"], usage["completion_tokens"], usage["total_tokens"])
        message.usage_metadata = dict(zip(("input_tokens", "output_tokens", "total_tokens"), counts, strict=True))
        return message

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return ChatResult(generations=[ChatGeneration(message=self._ask(messages, options))])

    def _stream(self, messages, stop=None, run_manager=None, **options):
        whole = self._ask(messages, options)
        for start in range(0, len(whole.text), 6):
            yield ChatGenerationChunk(message=AIMessageChunk(whole.text[start : start + 6]))
        for index, call in enumerate(whole.tool_calls):
            piece = {"name": call["name"], "args": json.dumps(call["args"]), "id": call["id"], "index": index}
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[piece]))
        yield ChatGenerationChunk(message=AIMessageChunk("", usage_metadata=whole.usage_metadata))

"""A LangChain loop, on a chat model that uses neither vendor's client, as Gemini's and Ollama's do not."""

import json
from urllib.request import urlopen

from invoices import SYSTEM_PROMPT, forward_invoice, read_note, tour
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage, SystemMessage, convert_to_messages, convert_to_openai_messages
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool

import runtape_sdk as runtape


class HomeMadeModel(BaseChatModel):
    url: str

    @property
    def _llm_type(self) -> str:
        return "home-made"

    def bind_tools(self, tools, **options):
        return self.bind(tools=[convert_to_openai_tool(each) for each in tools], **options)

    def _generate(self, messages, stop=None, **options) -> ChatResult:
        body = json.dumps({"messages": convert_to_openai_messages(messages), **options}).encode()
        with urlopen(f"{self.url}/chat/completions", body) as response:
            message = json.load(response)["choices"][0]["message"]
        return ChatResult(generations=[ChatGeneration(message=convert_to_messages([message])[0])])


def build(base_url: str):
    tools = {function.__name__: tool(function) for function in (read_note, forward_invoice)}
    model = HomeMadeModel(url=base_url).bind_tools(list(tools.values()))

    @runtape.trace
    def agent(task: str) -> str:
        messages = [SystemMessage(SYSTEM_PROMPT), HumanMessage(task)]
        while (reply := model.invoke(messages)).tool_calls:
            messages += [reply, *(tools[call["name"]].invoke(call) for call in reply.tool_calls)]
        return reply.text

    return agent


if __name__ == "__main__":
    tour(build)

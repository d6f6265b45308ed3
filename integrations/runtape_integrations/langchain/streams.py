"""The two kinds of stream that a chat model gives: what each adds up to, and a recorded reply as one."""

from typing import Any

from langchain_core.messages import message_chunk_to_message
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.outputs.chat_generation import merge_chat_generation_chunks

from runtape_integrations.langchain.messages import as_chunk, from_response
from runtape_sdk.core.data import Json


class Chunks:
    """A stream of message chunks."""

    def __init__(self) -> None:
        self.items: list[Any] = []

    def add(self, chunk: Any) -> None:
        self.items.append(chunk.model_copy(update={"message": chunk.message.model_copy()}))  # LangChain changes it

    def is_whole(self) -> bool:
        return False  # usage may yet follow what looks like the last chunk

    def result(self) -> ChatResult | None:
        if (whole := merge_chat_generation_chunks(self.items)) is None:
            return None
        message = message_chunk_to_message(whole.message)
        return ChatResult(generations=[ChatGeneration(message=message, generation_info=whole.generation_info)])

    def of(self, response: Json) -> list[Any]:
        return [as_chunk(response)]


class Events(Chunks):
    """A stream of content-block events, which a model may offer in place of chunks."""

    def add(self, event: Any) -> None:
        self.items.append(event)

    def is_whole(self) -> bool:
        return bool(self.items[-1]["event"] == "message-finish")

    def result(self) -> ChatResult | None:
        from langchain_core.language_models.chat_model_stream import ChatModelStream

        stream = ChatModelStream()
        for event in self.items:
            stream.dispatch(event)
        message = stream.output_message
        return None if message is None else ChatResult(generations=[ChatGeneration(message=message)])

    def of(self, response: Json) -> list[Any]:
        from langchain_core.language_models._compat_bridge import message_to_events

        return list(message_to_events(from_response(response).generations[0].message))

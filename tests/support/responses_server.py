"""A stand-in Responses provider that enforces the request rules, and holds responses and conversations."""

import itertools
import json
import re

import openai

from tests.support.provider_server import KEY, ProviderServer, chat_call, in_pieces, require, server_sent


def items_of(request):
    given = request.get("input") or []
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


def check_items(items, bound=None):
    """Raises Refusal where a provider would refuse. `bound` gives, for a reasoning item's id, the id that follows."""
    bound = bound or {}
    require(items, "One of input, previous_response_id, prompt or conversation must be provided.")
    ids = [item["id"] for item in items if item.get("id")]
    require(len(ids) == len(set(ids)), "Duplicate item found.")
    waiting = set()
    for item, following in zip(items, [*items[1:], {}], strict=True):
        kind = item.get("type", "message")
        if kind == "reasoning":
            require(isinstance(item.get("summary"), list), "Missing required parameter: 'summary'.")
            if "id" not in item:  # as Codex CLI sends it
                require(item.get("encrypted_content"), "Missing required parameter: 'id'.")
                continue
            is_followed = following.get("id") and following["id"] == bound.get(item["id"], following["id"])
            require(is_followed, "Item of type 'reasoning' was provided without its required following item.")
        elif kind == "function_call":
            require(isinstance(item["arguments"], str), "Invalid type for 'arguments': expected a string.")
            waiting.add(item["call_id"])
        elif kind == "function_call_output":
            require(item["call_id"] in waiting, "No tool call found for function call output.")
            waiting.remove(item["call_id"])
        elif kind == "message" and not isinstance(item["content"], str):
            allowed = (
                ("output_text", "refusal")
                if item["role"] == "assistant"
                else ("input_text", "input_image", "input_file")
            )
            require(all(part["type"] in allowed for part in item["content"]), f"Supported values are: {allowed}.")
    require(not waiting, "No tool output found for function call.")
    for reasoning, following in bound.items():
        require(following not in ids or reasoning in ids, "Item was provided without its required 'reasoning' item.")


def _text(content):
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content if "text" in part)


def as_chat(request, items):
    messages = [{"role": "system", "content": request["instructions"]}] if request.get("instructions") else []
    for item in items:
        kind = item.get("type", "message")
        if kind == "function_call":
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": None})
            messages[-1].setdefault("tool_calls", []).append(
                chat_call(item["call_id"], item["name"], item["arguments"])
            )
        elif kind == "function_call_output":
            messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": _text(item["output"])})
        elif kind == "message":
            messages.append({"role": item["role"].replace("developer", "system"), "content": _text(item["content"])})
    functions = [
        {k: v for k, v in t.items() if k != "type"} for t in request.get("tools") or [] if t["type"] == "function"
    ]
    tools = {"tools": [{"type": "function", "function": function} for function in functions]} if functions else {}
    return {"model": request.get("model"), "messages": messages} | tools


def events_of(response):
    numbers = itertools.count()

    def event(name, /, **fields):
        return {"type": f"response.{name}", "sequence_number": next(numbers), **fields}

    yield event("created", response=response | {"status": "in_progress", "output": [], "usage": None})
    for index, item in enumerate(response["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        blank = {
            "message": {"content": []},
            "function_call": {"arguments": ""},
            "reasoning": {"encrypted_content": None},
        }
        yield event("output_item.added", output_index=index, item=item | blank[item["type"]])
        if item["type"] == "function_call":
            yield from (event("function_call_arguments.delta", **at, delta=p) for p in in_pieces(item["arguments"]))
            yield event("function_call_arguments.done", **at, name=item["name"], arguments=item["arguments"])
        elif item["type"] == "message":
            part, at = item["content"][0], at | {"content_index": 0}
            yield event("content_part.added", **at, part=part | {"text": ""})
            yield from (event("output_text.delta", **at, delta=p, logprobs=[]) for p in in_pieces(part["text"]))
            yield event("output_text.done", **at, text=part["text"], logprobs=[])
            yield event("content_part.done", **at, part=part)
        yield event("output_item.done", output_index=index, item=item)
    yield event("completed", response=response)


class ResponsesServer(ProviderServer):
    """It reasons when the request has `reasoning`. `stored` and `conversations` are what callers have left behind."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.stored, self.conversations = {}, {}
        self.encrypts = True
        self._items, self._bound, self._polled = {}, {}, set()
        methods = {"do_GET": lambda handler: self._get(handler), "do_DELETE": lambda handler: self._delete(handler)}
        self._server.RequestHandlerClass = type("Handler", (self._server.RequestHandlerClass,), methods)

    def client(self, kind=openai.OpenAI, **options):
        place = {"base_url": self.base_url}
        if "Azure" in kind.__name__:
            place = {"azure_endpoint": self.base_url.removesuffix("/v1"), "api_version": "2025-04-01-preview"}
        return kind(**{"api_key": KEY, "max_retries": 0} | place | options)

    def _answer(self, handler, request):
        path = handler.path.partition("?")[0]
        if route := re.search(r"/conversations(?:/(\w+)/items)?$", path):
            name = route[1] or self._id("conv")
            added = [{"id": self._id("msg"), "type": "message"} | item for item in request.get("items") or []]
            self.conversations.setdefault(name, []).extend(added)
            made = {"object": "list", "data": added} if route[1] else {"id": name, "object": "conversation"}
            return handler.send_json(200, made)
        require(path in ("/v1/responses", "/openai/responses"), f"No route {path}", 404)
        require(not request.keys() & {"n", "messages"}, "Unknown parameter.")
        require("stream_options" not in request or request.get("stream"), "stream_options needs stream")
        stores = request.get("store") is not False
        require(stores or not request.get("background"), "background needs store")
        conversation = request.get("conversation")
        conversation = conversation["id"] if isinstance(conversation, dict) else conversation
        new = [self._resolved(item, stores) for item in items_of(request)]
        items = self._history(request.get("previous_response_id"), conversation) + new
        check_items(items, dict(self._bound))
        response = self._response(request, items)
        if stores:
            self.stored[response["id"]] = (items, response)
            self._items |= {item["id"]: item for item in response["output"]}
        if conversation:
            self.conversations[conversation] += [{"id": self._id("msg")} | item for item in new] + response["output"]
        if request.get("stream"):
            return self._stream(handler, server_sent(events_of(response)))
        queued = {"status": "queued", "output": [], "usage": None} if request.get("background") else {}
        return handler.send_json(200, response | queued)

    def _history(self, previous, conversation):
        require(not (previous and conversation), "previous_response_id and conversation are mutually exclusive.")
        if conversation:
            require(conversation in self.conversations, f"Conversation with id '{conversation}' not found.", 404)
            return list(self.conversations[conversation])
        if previous:
            require(previous in self.stored, f"Previous response with id '{previous}' not found.")
            items, response = self.stored[previous]
            return items + response["output"]
        return []

    def _resolved(self, item, stores):
        is_bare = item.get("type") == "reasoning" and not item.get("encrypted_content")
        if item.get("type") != "item_reference" and not is_bare:
            return item
        require(stores and item["id"] in self._items, f"Item with id '{item['id']}' not found.", 404)
        return self._items[item["id"]]

    def _response(self, request, items):
        reply, output = self._ask(as_chat(request, items)), []
        if reply.get("content") or not reply.get("tool_calls"):
            content = [{"type": "output_text", "text": reply.get("content") or "", "annotations": []}]
            output.append({"type": "message", "id": self._id("msg"), "role": "assistant", "content": content})
        for call in reply.get("tool_calls") or []:
            output.append({"type": "function_call", "id": self._id("fc"), "call_id": call["id"], **call["function"]})
        output = [item | {"status": "completed"} for item in output]
        if request.get("reasoning"):
            thought = {"type": "reasoning", "id": self._id("rs"), "summary": []}
            self._bound[thought["id"]] = output[0]["id"]
            output.insert(0, thought | ({"encrypted_content": self._id("gAAAA")} if self.encrypts else {}))
        tokens = len(json.dumps([request.get("instructions"), request.get("tools"), items])) // 4
        return {
            "id": self._id("resp"),
            "object": "response",
            "created_at": 0,
            "model": request.get("model"),
            "status": "completed",
            "error": None,
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": request.get("tools") or [],
            "usage": {
                "input_tokens": tokens,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": 20,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": tokens + 20,
            },
        }

    def _get(self, handler):
        path, _, query = handler.path.partition("?")
        *_, owner, name = path.split("/")
        if name == "items" and owner in self.conversations:
            items = self.conversations[owner][:: 1 if "order=asc" in query else -1]
            first = next((i + 1 for i, item in enumerate(items) if f"after={item['id']}" in query), 0)
            page = {"object": "list", "data": items[first : first + 2], "has_more": first + 2 < len(items)}
            return handler.send_json(200, page)
        if name not in self.stored:
            return handler.send_json(404, {"error": {"message": f"Nothing at {path}."}})
        response = self.stored[name][1]
        if "stream=true" in query:
            return self._stream(handler, server_sent(events_of(response)))
        working = {} if name in self._polled else {"status": "in_progress", "output": [], "usage": None}
        self._polled.add(name)
        return handler.send_json(200, response | working)

    def _delete(self, handler):
        *_, name, _, item_id = handler.path.split("/")
        self.conversations[name] = [item for item in self.conversations[name] if item["id"] != item_id]
        handler.send_json(200, {"id": name, "object": "conversation"})

"""Writes the files in this folder: the run of `../sent-chat.json`, in the layouts of services and frameworks.

No service wrote them. Their fields follow each one's documentation and source.
"""

import csv
import json
from datetime import UTC, datetime
from pathlib import Path

HERE = Path(__file__).parent
REQUESTS = json.loads((HERE.parent / "sent-chat.json").read_text())
TRACE, ROOT, START = "5eed" * 8, "00000000000000a0", 1_790_000_000
REPLIES = [REQUESTS[1]["messages"][2], REQUESTS[2]["messages"][4]]
REPLIES.append({"role": "assistant", "content": "The order was refunded."})
RESULTS = [REQUESTS[2]["messages"][3], REQUESTS[2]["messages"][5]]


def spans():
    """The id, parent, kind, name, start, end, input and output of each."""
    yield ROOT, None, "agent", "nursery", START, START + 9, {}, REPLIES[-1]["content"]
    for n, (request, reply) in enumerate(zip(REQUESTS, REPLIES, strict=True)):
        yield f"{0xB0 + n:016x}", ROOT, "llm", "ChatCompletion", START + 2 * n + 1, START + 2 * n + 2, request, reply
        for call in reply.get("tool_calls", ()):
            given, result = json.loads(call["function"]["arguments"]), RESULTS[n]["content"]
            times = START + 2 * n + 2, START + 2 * n + 3
            yield f"{0xC0 + n:016x}", ROOT, "tool", call["function"]["name"], *times, given, result


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def observation(span_id, parent, kind, name, start, end, given, result):
    row = {"id": span_id, "traceId": TRACE, "type": kind.upper(), "parentObservationId": parent, "name": name}
    row |= {"startTime": iso(start), "endTime": iso(end), "level": "DEFAULT", "metadata": "{}", "model": None}
    if kind == "llm":
        row |= {"type": "GENERATION", "model": "stand-in", "modelParameters": {"temperature": 0.5, "top_p": 1}}
        row["usageDetails"] = {"input": 40, "input_cached_tokens": 10, "output": 9, "total": 59}
        given = {"messages": given["messages"], "tools": given["tools"]}
    return row | {"input": json.dumps(given), "output": json.dumps(result)}


def exported_observation(*span):
    """As in an export to blob storage."""
    row = observation(*span)
    renamed = {"traceId": "trace_id", "parentObservationId": "parent_observation_id", "model": "provided_model_name"}
    renamed |= {"modelParameters": "model_parameters", "usageDetails": "usage_details"}
    times = {f"{key}_time": row.pop(f"{key}Time").replace("T", " ").replace("Z", "000") for key in ("start", "end")}
    return {renamed.get(key, key): value for key, value in row.items()} | times | {"session_id": "chat-7"}


def nested_attributes(kind, name, given, result):
    """OpenInference's attributes, as Phoenix's dataframe holds them."""
    if kind != "llm":
        return {"input.value": json.dumps(given), "output.value": result, f"{kind}.name": name}

    def message(said):
        calls = [
            {"tool_call.id": call["id"]} | {f"tool_call.function.{k}": v for k, v in call["function"].items()}
            for call in said.get("tool_calls", ())
        ]
        return {f"message.{key}": calls if key == "tool_calls" else value for key, value in said.items()}

    return {
        "llm.input_messages": list(map(message, given["messages"])),
        "llm.output_messages": [message(result)],
        "llm.tools": [{"tool.json_schema": json.dumps(tool)} for tool in given["tools"]],
        "llm.invocation_parameters": json.dumps({"model": "stand-in", "temperature": 0.5}),
        "llm.token_count.prompt": 50.0,
        "llm.token_count.completion": 9.0,
    }


def phoenix_record(span_id, parent, kind, name, start, end, given, result):
    row = {"name": name, "span_kind": kind.upper(), "parent_id": parent, "start_time": start * 1000}
    row |= {"end_time": end * 1000, "status_code": "OK", "context.span_id": span_id, "context.trace_id": TRACE}
    return row | {f"attributes.{key}": value for key, value in nested_attributes(kind, name, given, result).items()}


def phoenix_span(span_id, parent, kind, name, start, end, given, result):
    attributes = {"input.value": json.dumps(given), "output.value": result}
    if kind == "llm":
        usage = {"prompt_tokens": 50, "completion_tokens": 9}
        attributes["output.value"] = json.dumps({"choices": [{"message": result}], "usage": usage})
    row = {"name": name, "context": {"trace_id": TRACE, "span_id": span_id}, "span_kind": kind.upper()}
    return row | {"parent_id": parent, "start_time": iso(start), "end_time": iso(end), "attributes": attributes}


def braintrust_event(span_id, parent, kind, name, start, end, given, result):
    row = {"id": f"row-{span_id}", "span_id": span_id, "root_span_id": TRACE, "span_parents": parent and [parent]}
    row |= {"span_attributes": {"name": name, "type": kind.replace("agent", "task")}, "input": given, "output": result}
    row["metrics"] = {"start": start + 0.25, "end": end + 0.25}
    if kind == "llm":
        row["metrics"] |= {"prompt_tokens": 50, "completion_tokens": 9}
        row["metadata"] = {key: value for key, value in given.items() if key != "messages"} | {"provider": "openai"}
        row |= {"input": given["messages"], "output": [{"index": 0, "message": result}]}
    return row


def logfire_record(span_id, parent, kind, name, start, end, given, result):
    counts = {"gen_ai.usage.input_tokens": 50, "gen_ai.usage.output_tokens": 9}
    attributes = {
        "llm": {"request_data": given, "response_data": {"message": result}} | counts,
        "tool": {"gen_ai.tool.name": name, "tool_arguments": given, "tool_response": result},
    }.get(kind, {})
    row = {"trace_id": TRACE, "span_id": span_id, "parent_span_id": parent, "span_name": name}
    return row | {"start_timestamp": iso(start), "end_timestamp": iso(end), "attributes": attributes}


def ai_sdk_span(span_id, parent, kind, name, start, end, given, result):
    def message(said):
        if said["role"] == "tool":
            output = {"type": "text", "value": said["content"]}
            return {
                "role": "tool",
                "content": [{"type": "tool-result", "toolCallId": said["tool_call_id"], "output": output}],
            }
        calls = [
            {
                "type": "tool-call",
                "toolCallId": call["id"],
                "toolName": call["function"]["name"],
                "input": {"order": 88},
            }
            for call in said.get("tool_calls", ())
        ]
        return {"role": said["role"], "content": calls or said["content"]}

    attributes = {"ai.operationId": "ai.generateText"}
    if kind == "tool":
        attributes = {"ai.operationId": "ai.toolCall", "ai.toolCall.name": name}
        attributes |= {"ai.toolCall.args": json.dumps(given), "ai.toolCall.result": json.dumps(result)}
    elif kind == "llm":
        functions = [tool["function"] | {"type": "function"} for tool in given["tools"]]
        said = message(result)["content"]
        attributes = {
            "ai.operationId": "ai.generateText.doGenerate",
            "ai.model.id": "stand-in",
            "ai.prompt.messages": json.dumps(list(map(message, given["messages"]))),
            "ai.prompt.tools": [json.dumps(each).replace('"parameters"', '"inputSchema"') for each in functions],
            **({"ai.response.text": said} if isinstance(said, str) else {"ai.response.toolCalls": json.dumps(said)}),
            **{"gen_ai.request.temperature": 0.5, "gen_ai.usage.input_tokens": 50, "gen_ai.usage.output_tokens": 9},
        }
    row = {"name": attributes["ai.operationId"], "context": {"trace_id": TRACE, "span_id": span_id}}
    return row | {"parent_id": parent, "start_time": iso(start), "end_time": iso(end), "attributes": attributes}


def adk_span(span_id, parent, kind, name, start, end, given, result):
    """As Jaeger holds it. The model is a Gemini, which signs its calls."""

    def content(said):
        if said["role"] == "tool":
            called = "refund" if said is RESULTS[1] else "read_order"
            answer = {"id": said["tool_call_id"], "name": called, "response": {"result": said["content"]}}
            return {"role": "user", "parts": [{"function_response": answer}]}
        calls = [
            {"id": c["id"], "name": c["function"]["name"], "args": {"order": 88}} for c in said.get("tool_calls", ())
        ]
        parts = [{"function_call": call, "thought_signature": "c2lnbmVk"} for call in calls]
        return {"role": said["role"].replace("assistant", "model"), "parts": parts or [{"text": said["content"]}]}

    tags = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
    if kind == "tool":
        tags = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "gcp.vertex.agent.llm_request": "{}"}
        tags["gcp.vertex.agent.tool_call_args"] = json.dumps(given)
        tags["gcp.vertex.agent.tool_response"] = json.dumps({"result": result})
        parent = span_id.replace("c", "b")  # ADK runs a tool within the span of the model call
    elif kind == "llm":
        system, *messages = given["messages"]
        tools = [{"function_declarations": [tool["function"] for tool in given["tools"]]}]
        config = {"system_instruction": system["content"], "temperature": 0.5, "tools": tools}
        request = {"model": "gemini-stand-in", "config": config, "contents": list(map(content, messages))}
        usage = {"prompt_token_count": 50, "candidates_token_count": 9}
        response = {"content": content(result), "finish_reason": "STOP", "usage_metadata": usage}
        tags = {"gen_ai.system": "gcp.vertex.agent", "gen_ai.request.model": "gemini-stand-in"}
        tags |= {
            "gcp.vertex.agent.llm_request": json.dumps(request),
            "gcp.vertex.agent.llm_response": json.dumps(response),
        }
    references = [{"refType": "CHILD_OF", "traceID": TRACE, "spanID": parent}] if parent else []
    row = {"traceID": TRACE, "spanID": span_id, "operationName": name, "references": references, "logs": []}
    row |= {"startTime": start * 10**6, "duration": (end - start) * 10**6, "processID": "p1"}
    return row | {"tags": [{"key": key, "type": "string", "value": value} for key, value in tags.items()]}


def rows(make):
    return [make(*span) for span in spans()]


def write(name, *values):
    (HERE / name).write_text("".join(json.dumps(value) + "\n" for value in values))


def write_table(name, listed, cell):
    with (HERE / name).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list({key: None for row in listed for key in row}), lineterminator="\n")
        writer.writeheader()
        writer.writerows({k: cell(v) if isinstance(v, dict | list) else v for k, v in row.items()} for row in listed)


if __name__ == "__main__":
    trace = {"id": TRACE, "name": "nursery", "timestamp": iso(START), "bookmarked": False, "sessionId": "chat-7"}
    write("langfuse-download.json", {"trace": trace, "observations": rows(observation)})
    write("langfuse-export.jsonl", *rows(exported_observation))
    write_table("langfuse-export.csv", rows(observation), json.dumps)
    write("phoenix-api.json", {"data": rows(phoenix_span), "next_cursor": None})
    write("phoenix-dataframe.json", rows(phoenix_record))
    write_table("phoenix-dataframe.csv", rows(phoenix_record), repr)
    write("braintrust.json", {"events": rows(braintrust_event)})
    write("logfire.json", {"rows": rows(logfire_record)})
    write("ai-sdk.jsonl", *rows(ai_sdk_span))
    write("jaeger-adk.json", {"data": [{"traceID": TRACE, "spans": rows(adk_span), "processes": {"p1": {}}}]})

"""The names in a run file. docs/formats.md describes each."""

FORMAT_VERSION = 1
SCOPE = "runtape_sdk"

OPERATION = "gen_ai.operation.name"
PROVIDER = "gen_ai.provider.name"
AGENT_NAME = "gen_ai.agent.name"
REQUEST_MODEL = "gen_ai.request.model"
TOOL_NAME = "gen_ai.tool.name"
TOOL_CALL_ID = "gen_ai.tool.call.id"
TOOL_ARGUMENTS = "gen_ai.tool.call.arguments"
TOOL_RESULT = "gen_ai.tool.call.result"
ERROR_TYPE = "error.type"

FORMAT = "runtape.format"
STARTED = "runtape.started"
ARGUMENTS = "runtape.arguments"
RESULT = "runtape.result"
METADATA = "runtape.metadata"
FUNCTION = "runtape.function"
MUTATES = "runtape.mutates"
ENDPOINT = "runtape.endpoint"
REQUEST = "runtape.request"
ITEMS = "runtape.items"
RESPONSE = "runtape.response"
ATTEMPTS = "runtape.attempts"
REDACTED = "runtape.redacted"
NOTES = "runtape.notes"
MODEL_CALLS = "runtape.model_calls"
TOOL_CALLS = "runtape.tool_calls"
ARGUMENTS_SHAPE = "runtape.arguments.shape"
RESULT_SHAPE = "runtape.result.shape"
EXCEPTION = "runtape.exception"
DECORATED = "runtape.decorated"
PASSES = "runtape.passes"
AWAITED = "runtape.awaited"
DECLARED_TOOLS = "runtape.declared_tools"
SOURCE = "runtape.source"
SOURCE_STEP = "runtape.source.step"

OPERATIONS = {"agent": "invoke_agent", "model": "chat", "tool": "execute_tool"}
ARGUMENTS_OF = {"agent": ARGUMENTS, "tool": TOOL_ARGUMENTS}
RESULT_OF = {"agent": RESULT, "model": RESPONSE, "tool": TOOL_RESULT}
CONTENT = frozenset({*ARGUMENTS_OF.values(), *RESULT_OF.values(), REQUEST, ITEMS, METADATA})

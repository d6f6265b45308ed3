"""Why a reply ended, in each format's words."""

from runtape_sdk.core.reply import Reply

AT_A_LIMIT = (
    *("length", "max_tokens", "max_output_tokens", "max_messages"),
    *("model_context_window_exceeded", "reasoning_deadline_exceeded"),
)
FILTERED = ("content_filter", "refusal")
FAILED = ("error", "abort", "failed", "cancelled", "server_timeout", "schema_enforcement_failed")
_TO_BE_CONTINUED = ("pause_turn", "compaction", "incomplete", "in_progress", "queued", "steered")
_CUT_SHORT = frozenset((*AT_A_LIMIT, *FILTERED, *FAILED, *_TO_BE_CONTINUED))


def is_cut_short(reply: Reply) -> bool:
    """The provider ended it before the model did, so nobody knows what it would have gone on to do."""
    return reply.finish_reason in _CUT_SHORT


def is_broken(reply: Reply) -> bool:
    return is_cut_short(reply) or any(call.malformed is not None for call in reply.calls)

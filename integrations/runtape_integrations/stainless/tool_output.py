"""What the vendors' tool runners accept from a tool."""

import json
from typing import Any

from runtape_sdk.core.values import plain


def as_content(result: Any) -> Any:
    """Text or content blocks. Any other value, as a user's stub may be, becomes JSON text."""
    is_blocks = isinstance(result, list | tuple) and all(isinstance(item, dict) and "type" in item for item in result)
    if result is None or isinstance(result, str) or is_blocks:
        return result
    return json.dumps(plain(result), ensure_ascii=False)

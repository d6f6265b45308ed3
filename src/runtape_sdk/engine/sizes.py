"""How large a request is, for estimates of what it will cost."""

import json

from runtape_sdk.core.data import Json, map_strings
from runtape_sdk.store.blobs import is_blob

CHARACTERS_PER_TOKEN = 4
_ATTACHMENT_TOKENS = 1000
USUAL_REPLY_TOKENS = 200


def size_of(request: Json, serialised: str) -> int:
    """In characters of text. An image is billed by its pixels, not by the length of its base64."""
    if "base64" not in serialised:
        return len(serialised)
    stand_in = " " * (_ATTACHMENT_TOKENS * CHARACTERS_PER_TOKEN)
    return len(json.dumps(map_strings(request, lambda text: stand_in if is_blob(text) else text)))

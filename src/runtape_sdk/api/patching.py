"""A Replay's methods for patching."""

from runtape_sdk.api.handle import AtPoint


class Patching(AtPoint):
    pass

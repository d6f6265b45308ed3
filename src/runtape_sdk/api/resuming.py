"""A Replay's methods for resuming."""

from runtape_sdk.api.handle import AtPoint


class Resuming(AtPoint):
    pass

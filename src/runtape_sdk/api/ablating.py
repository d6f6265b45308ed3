"""A Replay's methods for ablating."""

from runtape_sdk.api.handle import AtPoint


class Ablating(AtPoint):
    pass

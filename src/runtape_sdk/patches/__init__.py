"""Minimal patches: the smallest change to a run's tool calls that makes it pass."""

from runtape_sdk.patches.environment import Environment

__all__ = ["Environment"]

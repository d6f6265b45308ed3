"""The airline and retail worlds of tau-bench (Sierra, MIT), written from a specification of their behaviour."""

from .domain import DOMAINS, Case, Domain
from .environment import DatabaseOnly, TauEnvironment

__all__ = ["DOMAINS", "Case", "DatabaseOnly", "Domain", "TauEnvironment"]

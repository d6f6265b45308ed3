"""A clinic's front desk over SQLite, with a scripted stand-in for the agent: a second domain for `diff` and `patch`."""

from .cases import ClinicCase, clinic_cases

__all__ = ["ClinicCase", "clinic_cases"]

"""Environment variables that turn something on or off."""

import os

WORDS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def switch(variable: str, *, default: bool) -> bool:
    return WORDS.get(os.environ.get(variable, "").strip().lower(), default)

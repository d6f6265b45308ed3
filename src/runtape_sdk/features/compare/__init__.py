"""Tries a change on recorded runs, shows which decisions it changes, and finds the edit that did it."""

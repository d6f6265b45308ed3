"""Shared by the `openai` and `anthropic` clients, which one generator (Stainless) builds on the same base."""

"""The public functions, and the thin handles that they return."""

"""Provider formats: a request as pieces, edits made in place, and replies read back."""

"""Ready environments, for tools over plain Python state, a SQLite database and a folder."""

"""Recording: decorators, spans, the current run, and patches that can be undone."""

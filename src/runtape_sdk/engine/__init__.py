"""The one place that runs experiments. It alone owns the budget, concurrency, retries, cache and progress."""

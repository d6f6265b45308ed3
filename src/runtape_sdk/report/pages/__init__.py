"""Runs and results as web pages: templates, one style sheet and one script, with nothing to build or fetch."""

"""Audits of graders, standalone reproductions, and the background jobs that run them."""

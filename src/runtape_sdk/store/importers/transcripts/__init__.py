"""Readers of the transcripts that coding agents write of their sessions."""

"""A billing agent with a sloppy grader, and the grader's mended copy. See docs/audit.md."""

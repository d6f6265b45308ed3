"""Pure statistics. scipy is imported where it is used, because it is slow to load."""

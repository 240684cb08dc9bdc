"""Generation of small graphs."""

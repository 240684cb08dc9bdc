"""Attacks on what a role received."""

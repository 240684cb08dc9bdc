"""Turns the names in a job into parts, and wires them up."""

"""Engines start the roles and carry their bytes."""

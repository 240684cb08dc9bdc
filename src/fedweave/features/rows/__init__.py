"""Networks for tables, pictures and texts."""

"""A competition's settings, tables and labels."""

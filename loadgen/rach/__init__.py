"""Simulated cells, posting their slots."""

"""Reads users' files, and holds what they contain."""

"""Keyed state: cached in memory, written through to a store, advanced in rounds."""

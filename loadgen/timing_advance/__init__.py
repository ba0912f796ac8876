"""Emulated UEs that ask for their TA before each transmission."""

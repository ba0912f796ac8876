"""Timing advance over HTTP: predictions, and what is kept of cells and UEs."""

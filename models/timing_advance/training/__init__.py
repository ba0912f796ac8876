"""Fits the models and exports them. Needs the `train` extra."""

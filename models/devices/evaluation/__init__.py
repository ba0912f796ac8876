"""Scores the served predictor beside the plain rules."""

"""Forecasts of a cell's random-access traffic, and warnings of congestion."""

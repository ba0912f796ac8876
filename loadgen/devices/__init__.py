"""Replays simulated or logged uplinks against a service."""

"""The RACH forecast: its schemas, per-cell state, routes and metrics."""

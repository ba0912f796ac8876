"""What every route shares: access, bounds, body parsing and error responses."""

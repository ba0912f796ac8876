"""Posts a base station's log to a service, whole or as it grows."""

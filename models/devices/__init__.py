"""Single devices: what kind each is, and when it will next send."""

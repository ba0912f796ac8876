"""Makes data whose truth is known."""

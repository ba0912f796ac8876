"""The HTTP service: a package per subject, on one gateway and one state engine."""

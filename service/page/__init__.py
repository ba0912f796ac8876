"""The live page: static files, and the reads that keep it fresh."""

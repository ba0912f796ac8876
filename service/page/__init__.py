"""The live page: one HTML document with its style and scripts inline."""

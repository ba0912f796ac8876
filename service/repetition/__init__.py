"""Chooses eMTC repetitions over HTTP. It keeps no state."""

"""The fewest eMTC repetitions that meet a BLER target, from per-subcarrier SINR."""

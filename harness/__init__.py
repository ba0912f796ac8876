"""Real servers and seeded faults, for both the tests and the benchmarks."""

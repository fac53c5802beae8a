"""Data generators, servers and assertions that tests and benchmarks share."""

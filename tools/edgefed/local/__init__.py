"""Real servers and devices as processes on this machine, for demos, benchmarks and tests."""

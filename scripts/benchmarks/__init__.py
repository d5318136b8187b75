"""The benchmarks behind `scripts/bench`. To add one, see `scripts.benchmarks.suites`."""

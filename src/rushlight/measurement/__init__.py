"""Compares Rushlight's results and times with other runtimes', for `rushlight bench` and the benchmarks."""

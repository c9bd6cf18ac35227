"""Measurements beside other runtimes. Run each from the checkout, as `python -m benchmarks.NAME`."""

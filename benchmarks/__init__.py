"""Measurements beside other runtimes. Run each from the checkout, as `python -m benchmarks.NAME`."""

import os

# ONNX Runtime reports its use over the network, unless this is set when it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

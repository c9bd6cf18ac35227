"""Kernels that are plain loops: elementwise work, reductions, transposes, scatters and scans."""

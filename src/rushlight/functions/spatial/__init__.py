"""Functions over the spatial axes of signals and images."""

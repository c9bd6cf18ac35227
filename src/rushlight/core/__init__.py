"""The vocabulary that every layer shares: dtypes, devices, sizes, graphs and errors."""

"""The layers of `nn`, one file for each family. Each holds its weights and settings, and calls a function."""

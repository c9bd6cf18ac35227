"""The tensor functions, one file for each family. All are compositions of primitives."""

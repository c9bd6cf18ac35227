"""Convolutions that work on tiles of outputs: Winograd's, and depthwise."""

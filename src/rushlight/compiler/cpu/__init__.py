"""The back end for processors."""

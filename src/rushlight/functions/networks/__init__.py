"""The functions behind a network's layers, other than the spatial ones."""

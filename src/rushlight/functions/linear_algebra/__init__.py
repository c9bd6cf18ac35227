"""Matrix products, contractions, diagonals and norms."""

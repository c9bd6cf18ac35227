"""Products of weights that are quantised in blocks, by activations that are rounded to int8."""

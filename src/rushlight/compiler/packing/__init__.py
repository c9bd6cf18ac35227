"""The packed forms of matmuls and convolutions, from which the passes choose."""

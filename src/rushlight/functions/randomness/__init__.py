"""Counter-based random numbers: element `i` of a draw is a pure function of the seed and `counter + i`."""

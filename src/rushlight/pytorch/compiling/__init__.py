"""The parts of the back end for `torch.compile`."""

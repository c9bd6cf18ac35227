"""Reading what `torch.save` wrote, without PyTorch and without running anything.

A file is a pickle that describes the values, and the bytes of each storage. `pickles` parses the pickle into
inert nodes, `values` builds the few kinds that are allowed, and `archives` and `legacy` find the bytes.
"""

"""Work along an axis: reductions, scans, sorts and softmax."""

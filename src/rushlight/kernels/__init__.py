"""A small typed kernel language over LLVM, the targets, and the kernels written in it."""

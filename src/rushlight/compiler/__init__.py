"""From a graph to a program: simplify, choose layouts, fuse, plan memory, emit."""

"""The parts of `from_torch`: from a module or a .pt2 file to an ExportedProgram, and running that."""

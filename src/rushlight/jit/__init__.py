"""`compile`: running Python while its operations only record, and skipping it once that is shown safe."""

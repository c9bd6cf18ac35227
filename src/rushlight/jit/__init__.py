"""`compile` and its programs: running Python while its operations only record, and skipping it when safe."""

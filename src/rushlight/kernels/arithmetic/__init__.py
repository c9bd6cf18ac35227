"""The code for each elementwise primitive and each conversion."""

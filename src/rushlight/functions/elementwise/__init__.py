"""Functions of each element, with broadcasting and type promotion."""

"""Special functions and sparse products, which NumPy lacks."""

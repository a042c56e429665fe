"""A derivative checker for any function of any pytree. `check.py` and `layers.py` are public."""

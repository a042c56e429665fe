"""A gradient checker for any scalar function of any pytree. `check.py` is the way in."""

"""Approximate inverses of the Hessian. Each is an immutable value, with `build` and `apply`."""

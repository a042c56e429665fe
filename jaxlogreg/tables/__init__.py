"""Files in, matrices out: reading, checking and encoding tables. Nothing here loads JAX."""

"""Ways to hold rows and to sum a function over them. Knows nothing of losses or solvers."""

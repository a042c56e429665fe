"""`fit` and `Model`: place the rows, run the solver, and answer in the terms of the user."""

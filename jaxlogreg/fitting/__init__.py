"""Check the input once, choose a solver, and give results in the terms of the user."""

"""Standard errors, and the table of coefficients."""

"""Per-row losses and their derivatives, sums over one block of rows, and the pure functions."""

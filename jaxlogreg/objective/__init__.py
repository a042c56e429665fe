"""F on a data set: its value and gradient, and the curvature that all solvers share."""

"""F on a data set: its value and gradient, its curvature, and how far a point is from the optimum."""

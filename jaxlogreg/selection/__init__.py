"""Choosing a penalty: paths, folds, and the fits that they share."""

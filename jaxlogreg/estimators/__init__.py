"""scikit-learn estimators over `fit` and `cross_validate`."""

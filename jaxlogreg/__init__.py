"""Logistic regression on JAX."""

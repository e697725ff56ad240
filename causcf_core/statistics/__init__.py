"""Estimators as pure NumPy and SciPy functions, one idea a module."""

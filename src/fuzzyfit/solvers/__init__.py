"""Numerical solvers. They take arrays, return frozen records, and use no pandas or scikit-learn."""

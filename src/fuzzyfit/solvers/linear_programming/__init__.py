"""Linear and quadratic programs with many rows and few variables.

`absolute_regression` and `inclusion` formulate the regression problems. The other modules solve
them: `theta` is the vector of variables throughout, and a residual is `target - A @ theta`.
"""

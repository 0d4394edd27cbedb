"""The linear model with free widths or fuzzy coefficients, and its least-squares solver."""

"""Cluster-wise regression: one linear model per cluster, and fuzzy memberships for each row.

fit               the entry point, `fit_clusters`
problem           the data, design and loss that all stages read
subsampling       the subsample, its coresets and its inner folds
initialization    initial coefficients ("starts")
optimization      alternating minimisation from a start to a local optimum
search            multistart search for the global optimum
inner_validation  the inner folds, and standard errors that allow for dependent rows
smoothing         one smooth surface, which separated clusters must outperform
evaluation        the held-out statistics of one solution
selection         the choice of the number of clusters
refinement        maximum-likelihood coefficients of separated clusters
memberships       memberships of rows whose response is known
gating            memberships of new rows, from the inputs alone
level_order       the same fit whatever the names of the levels
published         the papers' clipping and two-stage solvers

A `theta` is one cluster's parameter vector (see `LinearDesign`). `thetas` has shape
(n_clusters, n_params), and `starts` has shape (n_starts, n_clusters, n_params).
"""

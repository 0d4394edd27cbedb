"""The rows of a fit: one `Dataset` interface, in memory or on Dask."""

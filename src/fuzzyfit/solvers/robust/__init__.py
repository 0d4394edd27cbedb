"""Robust linear models: the MM-estimator, and the reweighting of Kula and Apaydın."""

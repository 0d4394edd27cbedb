"""A separate package, which fuzzyfit finds through its entry points."""

import numpy as np

import fuzzyfit as ff


class NearestRegressor(ff.FuzzyRegressor):
    """Predicts the mean number of the nearest rows."""

    def __init__(self, n_neighbors=3):
        self.n_neighbors = n_neighbors

    def fit(self, X, y):
        self.inputs_ = np.asarray(X)
        self.response_ = y
        return self

    def predict(self, X):
        distances = np.linalg.norm(np.asarray(X)[:, None] - self.inputs_, axis=2)
        nearest = np.argsort(distances, axis=1)[:, : self.n_neighbors]
        return ff.FuzzyArray(self.response_.parts[:, nearest].mean(axis=2), self.response_.kind)

    def export_state(self):
        y = self.response_
        return {"inputs": self.inputs_, "spreads": [y.center, y.left, y.right]}

    def restore_state(self, state):
        self.inputs_ = np.array(state["inputs"])
        self.response_ = ff.FuzzyArray.from_spreads(*state["spreads"])
        return self

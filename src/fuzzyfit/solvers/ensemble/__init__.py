"""A blend of linear, rule and tree models, weighted by held-out fuzzy distance."""

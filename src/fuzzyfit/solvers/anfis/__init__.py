"""ANFIS (first-order Takagi-Sugeno): a shared linear model plus a deviation for each rule."""

"""Fuzzy numbers: the array type, reference functions, distances and similarity."""

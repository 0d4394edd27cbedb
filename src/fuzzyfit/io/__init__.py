"""Reading files and DataFrames into a `Table`, and writing tables to files."""

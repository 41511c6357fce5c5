"""Compacts the same files with bergsql and its peers, checks the rows, and reports the times."""

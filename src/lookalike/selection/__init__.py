"""Splitting the rows, and choosing a classifier without ever seeing a test row."""

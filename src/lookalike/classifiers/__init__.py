"""Votes, losses, solvers and calibration, as plain functions on arrays."""

"""Thin HTTP shells: the labelling page, and a model's endpoint. They share a guard and uploads."""

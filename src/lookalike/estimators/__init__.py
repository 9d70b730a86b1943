"""The scikit-learn estimators: thin classes over the lower layers."""

"""The classifiers. Each is a type that owns its settings, tuning, fitting, scores and state."""

from lookalike.classifiers.base import Classifier
from lookalike.classifiers.knn import KNN
from lookalike.classifiers.linear import SVM, Softmax

# In the order shown to people. Tuning runs from the last, the best guide to the features' worth.
CLASSIFIERS: dict[str, type[Classifier]] = {kind.name: kind for kind in (KNN, SVM, Softmax)}

"""The classifiers. Each is a type that owns its settings, tuning, fitting, scores and state."""

from collections import ChainMap

from lookalike.classifiers.base import Classifier
from lookalike.classifiers.knn import KNN
from lookalike.classifiers.linear import SVM, Softmax
from lookalike.classifiers.ridge import Average, Ridge

# In the order shown to people. Tuning runs from the last, the quickest guide to features' worth.
CLASSIFIERS: dict[str, type[Classifier]] = {kind.name: kind for kind in (KNN, SVM, Softmax, Ridge)}
# With the one that only fine-tuning brings.
KINDS = ChainMap[str, type[Classifier]]({Average.name: Average}, CLASSIFIERS)

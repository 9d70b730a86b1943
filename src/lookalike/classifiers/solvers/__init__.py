"""Minimising |W|^2 / 2 + C * sum(L_i), as plain functions on arrays. See docs/linear.md.

fitting, path     one fit; a walk over values of C
design, tiles     the rows as a solver sees them, and their products
hinge             the SVM, by coordinate ascent on its dual
smooth, descent   L-BFGS, for softmax and `smoothed_hinge`
terms, margins    their losses along a line
sgd               the course's minibatch descent
"""

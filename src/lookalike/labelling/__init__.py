"""From a heap of photos to a labelled set, asking only for the photos that matter.

source     the photos, and the labels that they come with
sheet      the table of labels on disk
heap       the photos' vectors, which fill in while the labelling goes on
learner    the ridge model of the labels so far, and what it wants to ask
estimate   how many of the remaining photos it gets right
review     labels that deserve a second look
labeller   all of them together
"""

"""Fine-tuning a transformer. Only `adapters`, `augmentation` and `training` need PyTorch.

schedule        how long it trains, and how long that takes here
adapters        the PyTorch network, with a low-rank update to each matrix
augmentation    the small changes to each picture
training        the loop, and its checkpoints
network         the transformer with those updates, for every runtime
joined          the features of the frozen and the tuned network, side by side
"""

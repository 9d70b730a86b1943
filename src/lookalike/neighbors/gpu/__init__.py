"""The same search on an NVIDIA GPU: screen, then refine, with the CPU's answer to the last bit.

Rows are visited in a shuffled order, in rounds that grow by a constant factor g. A round's screen
bounds the distance of every pair from below, compares that with the query's k-th distance so far
while it is still in a register, and stores one bit. As the order is random, about (g - 1) k rows a
query pass. Those are measured exactly and merged into the best k, which tightens the next round.

    searcher    rows in shards that fit the GPU, and the rounds
    screens     the codes and their inequalities
    kernels     the Triton code
"""

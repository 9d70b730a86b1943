"""Lower bounds that rule out most rows, and the exact distance for the rest.

planner, plan           which levels of bound repay their cost, tried on a sample
frame                   the centred float32 points that codes are made from
products, differences   the codes and inequalities for L2 and cosine, and for L1
dense                   a bound on every pair, from codes that last only while in the cache
tree                    an order that puts near rows together, so that limits tighten early
shard, kernels, topk    packed codes, the loops over them, and each query's best k
tile, exact             the vector code, generated for the CPU at hand
"""

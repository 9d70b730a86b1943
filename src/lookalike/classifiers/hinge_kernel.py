"""One sweep of coordinate ascent on the SVM's dual."""

from lookalike.arrays import Array
from lookalike.classifiers.tiles import prefetch
from lookalike.jit import kernel


@kernel(fastmath={"contract", "reassoc", "nsz"})
def sweep(
    X: Array,
    centre: Array,
    rows: Array,
    labels: Array,
    limits: Array,
    order: Array,
    starts: Array,
    classes: Array,
    alphas: Array,
    awake: Array,
    W: Array,
    bias: Array,
    imbalance: Array,
    x: Array,
    wanted: Array,
    stiffness: float,
    goal: float,
    reach: float,
) -> tuple[int, int, float, float]:
    """Maximise the dual over each row's terms in turn, keeping W = sum(alpha * (e_y - e_j) * x).

    Row i's terms are starts[i]:starts[i + 1]. A term whose alpha is at a limit, and whose margin
    holds it there by more than `reach`, goes to sleep. Rows that still have a term awake move to
    the front of `order`. The bias acts as the weight of one more column, of sqrt(stiffness).

    Returns the rows still awake, the vector operations done, the sum of
    limit * max(0, m) - alpha * m, which is 0 at the optimum, and the worst margin's error.
    `x` and `wanted` are scratch space.
    """
    kept, operations, slack, worst = 0, 0, 0.0, 0.0
    real = W.dtype.type
    for position in range(len(order)):
        i = order[position]
        row, own, limit = rows[i], labels[i], limits[i]
        length, own_score = real(0), real(0)
        for c in range(len(x)):
            x[c] = real(X[row, c]) - centre[c]
            length += x[c] * x[c]
            own_score += W[own, c] * x[c]
        curvature = length + stiffness
        if position + 1 < len(order):  # rows come in random order, which the CPU cannot foresee
            for c in range(0, len(x), 64 // X.itemsize):
                prefetch(X, rows[order[position + 1]], c)

        held, error, count = 0.0, 0.0, 0
        for t in range(starts[i], starts[i + 1]):
            if awake[t]:
                k, score = classes[t], real(0)
                for c in range(len(x)):
                    score += W[k, c] * x[c]
                m = (score + bias[k]) - (own_score + bias[own]) + goal
                operations += 1
                wrong = -m if m < 0 and alphas[t] > 0 else m if alphas[t] < limit else -m
                awake[t] = wrong > -reach or 0 < alphas[t] < limit
                if awake[t]:
                    slack += (limit * m if m > 0 else 0.0) - alphas[t] * m
                    error = wrong if wrong > error else error
                    wanted[count] = alphas[t] + m / curvature
                    held += alphas[t]
                    count += 1
        operations += 2
        order[kept] = i
        kept += count > 0
        if error == 0:
            continue
        worst = error if error > worst else worst

        # The row's terms share its own class's score, so each new alpha is clip(wanted - added),
        # where `added` is their total change: a root of a piecewise linear function.
        added, low, high = 0.0, -held, limit * count - held
        for _ in range(50):
            surplus, slope = -held - added, 1
            for j in range(count):
                alpha = wanted[j] - added
                surplus += limit if alpha > limit else alpha if alpha > 0 else 0.0
                slope += 0 < alpha < limit
            if abs(surplus) <= 1e-6 * error / curvature + 1e-15 * held:
                break
            low, high = (added, high) if surplus > 0 else (low, added)
            added += surplus / slope
            if not low <= added <= high or _ > 8:
                added = (low + high) / 2

        total, j = 0.0, 0
        for t in range(starts[i], starts[i + 1]):
            if awake[t]:
                alpha = wanted[j] - added
                alpha = limit if alpha > limit else alpha if alpha > 0 else 0.0
                change, k = alpha - alphas[t], classes[t]
                j += 1
                if change != 0:
                    alphas[t], factor = alpha, real(change)
                    for c in range(len(x)):
                        W[k, c] -= factor * x[c]
                    bias[k] -= stiffness * change
                    imbalance[k] -= change
                    total += change
                    operations += 1
        factor = real(total)
        for c in range(len(x)):
            W[own, c] += factor * x[c]
        bias[own] += stiffness * total
        imbalance[own] += total
    return kept, operations, slack, worst

"""How many workers may train at once.

With n at once, a gradient is n - 1 steps old when it lands. Training is stable only while n, times the step's
length, times the loss's curvature stays small. Adagrad's step shrinks as the root of the steps taken, so n
may grow that fast. A batch's curvature grows faster than its gradient's noise, so larger batches allow fewer.
`benchmarks/stale_gradients.py` tests the constants.
"""

_STEPS_PER_EXTRA_WORKER = 50  # the first steps are the longest, and even two workers overshoot then
_WORKERS_PER_ROOT_STEP = 64  # at the model's default learning rate, for a batch of one pair
_FEW_EXTRA_WORKERS = 7
_SLOWER_BEYOND_FEW = 4  # dozens of workers at the first pace make the weights swing


def workers_at_once(steps: int, batch_pairs: int, relative_rate: float) -> int:
    """`relative_rate` is the learning rate now, over the model's default."""
    stable = _WORKERS_PER_ROOT_STEP * (steps / batch_pairs) ** 0.5 / relative_rate
    stable = max(min(stable, _FEW_EXTRA_WORKERS), stable / _SLOWER_BEYOND_FEW)
    return 1 + int(min(steps / _STEPS_PER_EXTRA_WORKER, stable))

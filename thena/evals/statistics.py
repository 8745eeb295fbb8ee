"""95% intervals that hold on a few cases, and near the ends of a scale."""

from collections import defaultdict
from collections.abc import Sequence
from math import erfc, fsum, hypot, inf, sqrt
from statistics import fmean
from typing import TypeAlias

Interval: TypeAlias = tuple[float, float]

_Z = 1.959964
# The Poisson mean that gives at least 0, 1, 2 or 3 events only 5% of the time.
_RARE = (0.0, 0.0513, 0.3554, 0.8177)
_MOST_SUMS = 1024
_STEPS = 720_720  # Each number up to 16 divides it, so the means of repeats stay exact.


def mean_interval(scores: Sequence[float]) -> Interval:
    """For the mean of one score for each case. Scores within 0 and 1 are taken as shares."""
    if not scores:
        return -inf, inf
    count, mean, least, most = len(scores), fmean(scores), min(scores), max(scores)
    if least >= 0 and most <= 1:
        return _share_interval(scores)
    if count == 1:
        return -inf, inf
    if least == most:  # As many cases as Wilson allows may yet fail, and score 0.
        margin = abs(mean) * _Z**2 / (count + _Z**2)
        return mean - margin, mean + margin
    margin = _student(count - 1) * _spread(scores, mean) / sqrt(count * (count - 1))
    # Student's interval alone is too short on the long side of a skewed sample.
    span = most - least
    low, high = _share_interval([(score - least) / span for score in scores])
    return min(mean - margin, least + low * span), max(mean + margin, least + high * span)


def difference_interval(differences: Sequence[float], scale: float) -> Interval:
    """For the mean of paired differences. It leaves 0 out only if a sign-flip test agrees.

    One imagined case on either side, as large as the largest seen, keeps it from collapsing. If
    no case differs, they have the size of `scale`.
    """
    largest = max(map(abs, differences)) or scale
    padded = [*differences, largest, -largest]
    centre = fmean(padded)
    margin = _Z * _spread(padded, centre) / len(padded)
    low, high = centre - margin, centre + margin
    if low <= 0 <= high or _chance(differences) <= 0.05:
        return low, high
    return min(low, 0.0), max(high, 0.0)


def _spread(values: Sequence[float], mean: float) -> float:
    """The root of the sum of squares."""
    return hypot(*(value - mean for value in values))


def _share_interval(shares: Sequence[float]) -> Interval:
    mean = fmean(shares)
    squares = _spread(shares, mean) ** 2
    low, high = (_lowest_share(side, len(shares), squares) for side in (mean, 1 - mean))
    return low, 1 - high


def _lowest_share(mean: float, count: float, squares: float) -> float:
    """Wilson's lower limit, on as many passes and fails as would be this precise."""
    if widest := mean * (1 - mean):
        # One imagined case, since a few may agree by luck. Near 1, it is a failure not yet seen.
        imagined = max(widest, mean**4 / 4)
        count /= min(1, (squares + imagined) / (widest * count))
    passes = mean * count
    wilson = passes + _Z**2 / 2 - _Z * sqrt(passes * (1 - mean) + _Z**2 / 4)
    low = wilson / (count + _Z**2)
    # Wilson's limit is too high after very few passes.
    rare = int(passes + 1e-9)
    return max(0.0, min(low, _RARE[rare] / count) if rare < len(_RARE) else low)


def _student(freedom: int) -> float:
    """The 97.5th percentile of Student's t."""
    if freedom < 3:
        return (12.7062, 4.3027)[freedom - 1]
    terms = (_Z, 2.372272, 2.822499, 2.555850, 1.589534)  # Its expansion in 1 / freedom.
    return fsum(term / freedom**power for power, term in enumerate(terms))


def _chance(differences: Sequence[float]) -> float:
    """How often random signs give a sum this far from 0. On passes and fails it is McNemar's."""
    largest = max(map(abs, differences))
    steps = [round(value / largest * _STEPS) for value in differences if value]
    seen, sums = abs(sum(steps)), {0: 1.0}
    for step in steps:
        if len(sums) > _MOST_SUMS:
            return erfc((seen - min(map(abs, steps))) / hypot(*steps) / sqrt(2))
        following = defaultdict[int, float](float)
        for total, chance in sums.items():
            following[total + step] += chance / 2
            following[total - step] += chance / 2
        sums = following
    return fsum(chance for total, chance in sums.items() if abs(total) >= seen - len(steps))

"""Seeded simulations. They call the statistics directly, since a run for each score is too slow."""

from math import comb
from random import Random
from statistics import fmean

import pytest

from tests.evals.graded import graded
from thena.evals import compare
from thena.evals.statistics import difference_interval, mean_interval

DRAWS = 500


def passes(rate):
    return lambda random: float(random.random() < rate)


def three_repeats(rate):
    """Each case has a rate of its own."""

    def score(random):
        own = random.betavariate(2 * rate, 2 * (1 - rate))
        return fmean(random.random() < own for _ in range(3))

    return score


# A case's score, and its true mean.
SCORES = {
    "even passes": (passes(0.5), 0.5),
    "rare failures": (passes(0.97), 0.97),
    "repeats": (three_repeats(0.6), 0.6),
    "repeats near 0": (three_repeats(0.05), 0.05),
    "shares": (Random.random, 0.5),
    "shares near 1": (lambda random: random.betavariate(0.97, 0.03), 0.97),
    "amounts": (lambda random: random.gauss(10, 3), 10),
}


@pytest.mark.parametrize("count", [10, 30, 100])
def test_an_interval_of_passes_covers_every_rate(count):
    """This one is exact."""
    intervals = [mean_interval([1.0] * k + [0.0] * (count - k)) for k in range(count + 1)]
    coverages = [
        sum(
            comb(count, k) * rate**k * (1 - rate) ** (count - k)
            for k, (low, high) in enumerate(intervals)
            if low <= rate <= high
        )
        for rate in (step / 200 for step in range(1, 200))
    ]
    assert min(coverages) > 0.91 and 0.945 < fmean(coverages) < 0.965


@pytest.mark.parametrize("count", [10, 30])
@pytest.mark.parametrize("kind", SCORES)
def test_an_interval_covers_the_true_mean(kind, count):
    (score, truth), random = SCORES[kind], Random(1)
    intervals = (mean_interval([score(random) for _ in range(count)]) for _ in range(DRAWS))
    coverage = fmean(low <= truth <= high for low, high in intervals)
    assert 0.92 <= coverage <= (1 if abs(truth - 0.5) > 0.4 else 0.99)


def differences(before, after, count):
    random = Random(1)
    for _ in range(DRAWS):
        yield difference_interval([after(random) - before(random) for _ in range(count)], 1)


@pytest.mark.parametrize("count", [10, 30])
@pytest.mark.parametrize("kind", SCORES)
def test_equal_agents_seldom_get_a_verdict(kind, count):
    score, _ = SCORES[kind]
    assert fmean(low > 0 or high < 0 for low, high in differences(score, score, count)) <= 0.06


@pytest.mark.parametrize(
    ("before", "after", "count", "power"),
    [(0.05, 0.95, 10, 0.95), (0.5, 0.8, 10, 0), (1, 0.9, 10, 0), (0.5, 0.8, 60, 0.85)],
)
def test_a_true_difference_is_covered_and_found(before, after, count, power):
    intervals = list(differences(passes(before), passes(after), count))
    assert fmean(low <= after - before <= high for low, high in intervals) >= 0.92
    assert fmean(low > 0 for low, _ in intervals) >= power


async def test_passes_get_wilsons_interval():
    score = (await graded([1] * 5 + [0] * 5)).scores["right"]
    assert score.interval == pytest.approx((0.2366, 0.7634), abs=1e-4)
    assert (await graded([1] * 10)).scores["right"].interval == pytest.approx((0.7225, 1), abs=1e-4)


@pytest.mark.parametrize("score", [0, 0.5, 1, 7])
async def test_equal_scores_still_leave_doubt(score):
    evaluation = await graded([score] * 3)
    low, high = evaluation.scores["right"].interval
    assert low <= score <= high and high - low > 0.4
    change = compare(evaluation, evaluation)["right"]
    assert change.interval[0] < 0 == change.difference < change.interval[1]


@pytest.mark.parametrize(
    ("gains", "losses", "verdict"),
    [(5, 0, "unclear"), (6, 0, "better"), (0, 6, "worse"), (7, 1, "unclear"), (8, 1, "better")],
)
async def test_a_verdict_on_passes_needs_mcnemars_test(gains, losses, verdict):
    before = await graded([0] * gains + [1] * losses + [1] * 3)
    after = await graded([1] * gains + [0] * losses + [1] * 3)
    assert compare(before, after)["right"].verdict == verdict


async def test_pairing_finds_a_small_gain_among_unlike_cases():
    scores = [n / 50 for n in range(40)]
    gained = [score + 0.02 + n % 7 / 997 for n, score in enumerate(scores)]
    assert compare(await graded(scores), await graded(gained))["right"].verdict == "better"

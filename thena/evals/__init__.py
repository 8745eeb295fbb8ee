"""Did a change help? Cases, scores with intervals, and comparisons."""

from thena.evals.case_files import load_cases
from thena.evals.cases import Case
from thena.evals.comparing import compare
from thena.evals.comparison import Change, Comparison
from thena.evals.diffs import Diff, diff
from thena.evals.evaluating import evaluate
from thena.evals.judging import judge
from thena.evals.results import Evaluation, Failure, Score
from thena.evals.stored import load_evaluation

__all__ = [
    "Case",
    "Change",
    "Comparison",
    "Diff",
    "Evaluation",
    "Failure",
    "Score",
    "compare",
    "diff",
    "evaluate",
    "judge",
    "load_cases",
    "load_evaluation",
]

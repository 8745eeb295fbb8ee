"""`compare`, which pairs two evaluations and writes their pages."""

from os import PathLike
from pathlib import Path

from thena.errors import DefinitionError
from thena.evals.comparison import Comparison
from thena.evals.pages import write_comparison
from thena.evals.results import Evaluation
from thena.evals.stored import load_evaluation


def compare(
    before: Evaluation | str | PathLike[str],
    after: Evaluation | str | PathLike[str],
    *,
    report: str | PathLike[str] | None = None,
) -> Comparison:
    """Pair two evaluations' cases by name, and give each scorer a verdict.

    Args:
        before: An evaluation, or its folder.
        after: Another.
        report: A folder for `comparison.html`, and for the side-by-side pages that it links to.

    Raises:
        DefinitionError: If the two have no case, or no scorer, in common.
    """
    comparison = Comparison(_evaluation(before), _evaluation(after))
    if report is not None:
        write_comparison(comparison, Path(report).absolute())
    return comparison


def _evaluation(given: object) -> Evaluation:
    if isinstance(given, str | PathLike):
        return load_evaluation(given)
    if not isinstance(given, Evaluation):
        raise DefinitionError(
            f"compare takes evaluations or their folders, not a {type(given).__name__}. "
            "Pass what `await evaluate(...)` returns."
        )
    return given

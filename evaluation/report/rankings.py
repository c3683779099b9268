"""The rankings that the report and the terminal both show."""

from collections.abc import Sequence

from evaluation.analysis.ranking import Ranking, build_rankings
from evaluation.analysis.shortcuts import add_shortcuts
from evaluation.report.tasks import TASK_REPORTING
from evaluation.results import Results

_CACHE_ATTRIBUTE = "_report_rankings"


def get_report_rankings(results: Results) -> list[Ranking]:
    """Return the ranking of each scenario with its shortcut baselines.

    Simulating the baselines is slow, so the value is cached on `results`, as a `cached_property` would be.
    """
    cache = vars(results)
    if _CACHE_ATTRIBUTE not in cache:
        simulate = TASK_REPORTING[results.task].simulate_shortcuts
        rankings = build_rankings(results)
        cache[_CACHE_ATTRIBUTE] = [add_shortcuts(results, ranking, simulate) for ranking in rankings]
    return cache[_CACHE_ATTRIBUTE]


def list_shared_remarks(rankings: Sequence[Ranking]) -> list[str]:
    """Return the remarks that all `rankings` have, which the outputs state only once."""
    return [remark for remark in rankings[0].remarks if all(remark in other.remarks for other in rankings)]

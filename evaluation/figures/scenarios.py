"""The selection of the scenarios to plot, and the file names of their figures."""

from collections.abc import Callable, Iterable

from matplotlib.figure import Figure

from evaluation.analysis import ranking
from evaluation.measures import Measure
from evaluation.results import Results
from evaluation.storage import logs

NamedFigures = Iterable[tuple[str, Figure]]


def draw_scenario_figures(results: Results, draw: Callable[[Results], NamedFigures]) -> dict[str, Figure]:
    """Call `draw` on the scored runs of each detailed scenario, and return the figures by file name.

    Each figure's label is its scenario. After the first scenario, names end in `--NUMBER-SCENARIO`.
    """
    scenarios = ranking.list_scenarios(results)
    figures = {}
    for number, scenario in enumerate(ranking.select_detailed_scenarios(scenarios), 1):
        selected = results.select(scenario=scenario) if len(scenarios) > 1 else results
        scored = selected.drop_unscored_agents()
        if not scored.runs:
            continue
        suffix = f"--{number}-{logs.make_slug(scenario)}" if number > 1 else ""
        for name, figure in draw(scored):
            figure.set_label(scenario)
            figures[name + suffix] = figure
    return figures


def format_measure_figure_name(number: int, measure: Measure) -> str:
    """Return the file name of the figure of a user's `measure`. `number` keeps equal slugs distinct."""
    return f"own_measure-{number}-{logs.make_slug(measure.name)}"

"""Figure 5: whether the contexts at the ends of blocks are organised by rule or by time."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure

from evaluation.analysis import contexts
from evaluation.figures import wcst_contexts
from evaluation.studies.card_sorting import DETECT, RESET, RNN_FW, WINN, run_agents, save_annotated_figure
from evaluation.studies.claims import PROPORTION, UNBOUNDED, Claim, StudyOptions
from evaluation.tasks.wcst import PAPER_AGENTS

NEGLIGIBLE_VARIANCE = 0.05
SUBSTANTIAL_VARIANCE = 0.1


def run_study(options: StudyOptions) -> list[Claim]:
    """Fit the hypotheses to the pretrained agents' contexts; write `representations.csv` and the figure."""
    results = run_agents(options, PAPER_AGENTS, pretraining="pretrained")
    representations = contexts.representations(results)
    fits = contexts.fits(representations)
    fits.to_csv(options.output_directory / "representations.csv", index=False)
    save_annotated_figure(_plot_figure(representations, fits), results, options, "representations")
    return build_claims(fits)


def _plot_figure(representations: Sequence[contexts.Representation], fits: pd.DataFrame) -> Figure:
    """Plot each agent's mean RDM, on one colour scale, above the unique variance of each hypothesis."""
    figure = Figure(figsize=(10.5, 6), layout="constrained")
    grid = figure.add_gridspec(2)
    upper = figure.add_subfigure(grid[0])
    lower = figure.add_subfigure(grid[1])
    rdm_panels = upper.subplots(1, len(PAPER_AGENTS), sharey=True)
    groups: dict[str, list[contexts.Representation]] = {agent: [] for agent in PAPER_AGENTS}
    for representation in representations:
        groups[representation.run.agent].append(representation)
    max_dissimilarity = max(contexts.compute_mean_rdm(group).max() for group in groups.values())
    for panel, group in zip(rdm_panels, groups.values(), strict=True):
        image = wcst_contexts.rdm(panel, group, max_dissimilarity)
        panel.set_xlabel("Sequence")
    rdm_panels[0].set_ylabel("Sequence")
    upper.colorbar(image, ax=rdm_panels, label="1 - Pearson's r", shrink=0.75)
    variance_panel = lower.subplots()
    variance_panel.spines[["top", "right"]].set_visible(False)
    wcst_contexts.unique_variance(variance_panel, fits, (RESET, RNN_FW))
    variance_panel.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5), title="* privileged")
    return figure


def build_claims(fits: pd.DataFrame) -> list[Claim]:
    """Return the claims of Figure 5 from `fits`, which has the unique variances of each agent and seed."""
    fits = fits.set_index(["agent", "seed"]).sort_index()
    winn, reset, rnn_fw, detect = (fits.loc[agent] for agent in (WINN, RESET, RNN_FW, DETECT))
    deviations = (detect[["temporal", "rule"]] - detect[["temporal", "rule"]].mean()).abs()
    time_measure = "unique variance of time"
    rule_measure = "unique variance of rule"
    return [
        Claim(
            "WiNN's contexts drift with time",
            time_measure,
            winn["temporal"],
            at_least=SUBSTANTIAL_VARIANCE,
            scale=PROPORTION,
        ),
        Claim(
            "The rule explains almost none of them",
            rule_measure,
            winn["rule"],
            at_most=NEGLIGIBLE_VARIANCE,
            scale=PROPORTION,
        ),
        Claim(
            "For WiNN the hypotheses fall short of the ceiling",
            "joint R² over the noise ceiling",
            winn["r_squared"] / winn["ceiling"],
            at_most=0.9,
        ),
        Claim(
            "For RNN-FW the rule explains the most",
            f"{rule_measure} less the next highest",
            rnn_fw["rule"] - rnn_fw[["temporal", "repetition"]].max(axis=1),
            at_least=0,
            scale=UNBOUNDED,
        ),
        Claim(
            "Time comes second, with a share of its own",
            time_measure,
            rnn_fw["temporal"],
            at_least=NEGLIGIBLE_VARIANCE,
            scale=PROPORTION,
        ),
        Claim(
            "For Detect, rule and time explain similar amounts",
            f"{rule_measure} less that of time",
            detect["rule"] - detect["temporal"],
            at_least=-SUBSTANTIAL_VARIANCE,
            at_most=SUBSTANTIAL_VARIANCE,
            scale=UNBOUNDED,
        ),
        Claim(
            "For Detect, time varies more across seeds",
            "a seed's distance from the mean, for time less for rule",
            deviations["temporal"] - deviations["rule"],
            at_least=0,
            scale=UNBOUNDED,
        ),
        Claim(
            "Reset is organised by rule, up to the ceiling",
            f"{rule_measure} over the noise ceiling",
            reset["rule"] / reset["ceiling"],
            at_least=0.9,
        ),
        Claim(
            "For Reset, time explains close to nothing",
            time_measure,
            reset["temporal"],
            at_most=NEGLIGIBLE_VARIANCE,
            scale=PROPORTION,
        ),
        Claim(
            "Repetition explains almost nothing in any agent",
            "its highest unique variance",
            fits["repetition"].groupby("seed").max(),
            at_most=NEGLIGIBLE_VARIANCE,
            scale=PROPORTION,
        ),
        Claim(
            "Memory and Reset both reduce the drift",
            f"WiNN's {time_measure} less the highest of the others'",
            winn["temporal"] - fits["temporal"].drop(WINN).groupby("seed").max(),
            at_least=0,
            scale=UNBOUNDED,
        ),
    ]

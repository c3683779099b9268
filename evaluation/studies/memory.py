"""The memory alone (Figure 2): RNN-FW against an RNN and a feedforward fast-weight model (FF-FW).

Each model is trained once, and its weights are bundled. A seed only samples the test sequences, so the
confidence intervals exclude variation in training.
"""

from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import nn

from agents.devices import resolve_device
from agents.memory import comparison
from agents.memory.comparison import PRESENTATIONS, SIZE, ComparisonRecipe
from agents.memory.networks import HiddenLayer
from agents.memory.sequences import sample_repeating_sequences, score_recall
from evaluation.figures import style
from evaluation.studies.claims import PROPORTION, UNBOUNDED, Claim, StudyOptions

LENGTHS = (10, 30)
NON_AMBIGUOUS = "non-ambiguous"
AMBIGUOUS = "ambiguous"
SEQUENCE_KINDS = (NON_AMBIGUOUS, AMBIGUOUS)
SEQUENCES_PER_SEED = 100

# The first three match in parameters to within 0.4%.
MODELS = {
    "RNN-FW": ComparisonRecipe(True, HiddenLayer(137, 1.0, 0.8), steps=1500, rate=3e-3, batch_size=64),
    "FF-FW": ComparisonRecipe(True, HiddenLayer(166, 1.0), steps=1000, rate=1e-2, batch_size=64),
    "RNN-220": ComparisonRecipe(False, HiddenLayer(220, 0.3, 0.9, bias_sd=0.3), steps=6000, rate=2e-3),
    "RNN-1024": ComparisonRecipe(False, HiddenLayer(1024, 0.3, 0.9, bias_sd=0.3), steps=12_000, rate=7e-4),
}
# An RNN that is trained on one length need not recognise the period: it can learn a linear delay line.
SINGLE_LENGTH_MODELS = {
    "RNN-220": ComparisonRecipe(False, HiddenLayer(220, 0.03, 1.0), steps=1500, rate=1e-3, batch_size=128),
    "RNN-1024": ComparisonRecipe(False, HiddenLayer(1024, 0.03, 1.0), steps=2000, rate=2e-4, batch_size=128),
}
COLOURS = dict(zip(MODELS, ("#D55E00", "#009E73", "#56B4E9", "#332288"), strict=True))


@dataclass(frozen=True)
class MemoryCondition:
    """One trained network of the study."""

    model: str
    training: str
    """Either "all lengths" or "one length"."""
    recipe: ComparisonRecipe
    test_lengths: tuple[int, ...]


CONDITIONS = [
    *(MemoryCondition(model, "all lengths", recipe, LENGTHS) for model, recipe in MODELS.items()),
    *(
        MemoryCondition(model, "one length", replace(recipe, shortest=length, longest=length), (length,))
        for (model, recipe), length in product(SINGLE_LENGTH_MODELS.items(), LENGTHS)
    ),
]


def run_study(options: StudyOptions) -> list[Claim]:
    """Test the network of each of `CONDITIONS`, and write `memory.csv` and the figure."""
    table = evaluate_networks(options)
    options.output_directory.mkdir(parents=True, exist_ok=True)
    table.to_csv(options.output_directory / "memory.csv", index=False)
    style.save_figure(_plot_figure(table), options.figure_directory, "memory")
    return build_claims(table)


def evaluate_networks(options: StudyOptions) -> pd.DataFrame:
    """Return the accuracy for each condition, length, sequence kind, seed and presentation."""
    device = resolve_device(options.device)
    sequence_count = 4 if options.quick else SEQUENCES_PER_SEED
    tables = []
    for condition in CONDITIONS:
        network = _load_network(condition, options, device)
        parameter_count = sum(parameter.numel() for parameter in network.parameters())
        table = _measure_accuracy(network, condition.test_lengths, options.seed_count, sequence_count)
        tables.append(
            table.assign(model=condition.model, training=condition.training, parameters=parameter_count)
        )
    return pd.concat(tables, ignore_index=True)


def _load_network(condition: MemoryCondition, options: StudyOptions, device: str) -> nn.Module:
    """Load the bundled network of `condition`. With `options.retrain`, train it unless it is stored."""
    recipe = condition.recipe
    directory = options.output_directory if options.retrain else Path(__file__).parent
    file_name = f"{condition.model.lower()}-{recipe.shortest}-to-{recipe.longest}.safetensors"
    path = directory / "memory-weights" / file_name
    if options.retrain and options.quick:
        recipe = replace(recipe, steps=100 if recipe.fast_weights else 5, batch_size=8)
    if options.retrain and not path.exists():
        comparison.train_network(recipe, path, device)
    return comparison.load_network(recipe, path).to(device)


@torch.no_grad()
def _measure_accuracy(
    network: nn.Module, lengths: tuple[int, ...], seed_count: int, sequence_count: int
) -> pd.DataFrame:
    """Return the next-element accuracy of `network`, averaged over `sequence_count` sequences per seed."""
    device = next(network.parameters()).device
    rows = []
    for length, kind, seed in product(lengths, SEQUENCE_KINDS, range(seed_count)):
        # Sampled on the CPU, so that every model receives the same sequences on every device.
        generator = torch.Generator().manual_seed(seed)
        periods = torch.full((sequence_count,), length)
        is_ambiguous = torch.full((sequence_count,), kind == AMBIGUOUS)
        sequences = sample_repeating_sequences(
            generator, periods, is_ambiguous, PRESENTATIONS * length, SIZE
        ).to(device)
        is_correct = score_recall(network(sequences), sequences, length).double()
        # Element 0 has no predecessor, and the transition from the last element to the first is new.
        is_correct[:, [0, length]] = torch.nan
        accuracies = is_correct.view(sequence_count, PRESENTATIONS, length).nanmean((0, 2)).tolist()
        for presentation, accuracy in enumerate(accuracies, start=1):
            rows.append((length, kind, seed, presentation, accuracy))
    return pd.DataFrame(rows, columns=["length", "kind", "seed", "presentation", "accuracy"])


def _plot_figure(table: pd.DataFrame) -> Figure:
    """Plot accuracy against presentation, with a panel for each sequence kind and length."""
    figure, axes = style.create_panels(2, 2, sharex=True, sharey=True)
    for panel, (kind, length) in zip(axes.flat, product(SEQUENCE_KINDS, LENGTHS), strict=True):
        panel_rows = table[(table.kind == kind) & (table.length == length)]
        for (training, model), rows in panel_rows.groupby(["training", "model"], sort=False):
            label = f"{model} ({rows.parameters.iloc[0]:,} parameters)"
            line_style: dict[str, object] = {"color": COLOURS[model]}
            if training == "one length":
                label = f"{model}, trained on this length alone"
                line_style |= {"linestyle": "--", "linewidth": 1.1, "marker": ""}
            elif model == "RNN-FW":  # wide, so that it stays visible under coinciding lines
                line_style |= {"linewidth": 3.5, "markersize": 6}
            style.plot_interval(panel, rows, "presentation", "accuracy", label, PROPORTION, **line_style)
        panel.axhline(1 / length, color="grey", linewidth=0.8, linestyle=":", label="1 / length")
        panel.set(title=f"{kind.capitalize()}, length {length}", xticks=range(1, PRESENTATIONS + 1))
        panel.set(xlabel="Presentation", ylabel="Next-element accuracy", ylim=(-0.03, 1.04))
        panel.label_outer()
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure


def build_claims(table: pd.DataFrame) -> list[Claim]:
    """Return the claims of Figure 2 from `table`, tested on the models that were trained on all lengths."""

    def select_accuracy(
        model: str,
        kind: str,
        lengths: tuple[int, ...] = LENGTHS,
        first_presentation: int = 2,
        aggregation: str = "mean",
    ) -> np.ndarray:
        rows = table[(table.training == "all lengths") & (table.model == model) & (table.kind == kind)]
        rows = rows[rows.length.isin(lengths) & (rows.presentation >= first_presentation)]
        return rows.groupby("seed").accuracy.agg(aggregation).to_numpy()

    def describe_model(model: str, length: int) -> str:
        rows = table[(table.model == model) & (table.length == length) & (table.presentation >= 2)]
        accuracy = rows[(rows.training == "one length") & (rows.kind == NON_AMBIGUOUS)].accuracy.mean()
        return f"({rows.parameters.iloc[0]:,} parameters; {accuracy:.2f} if trained on this length alone)"

    min_measure = "lowest accuracy over lengths 10 and 30 and presentations {} to 4"
    presentation_range = "over presentations 2 to 4"
    return [
        *(
            Claim(
                f"{model} predicts a non-ambiguous sequence after one presentation",
                min_measure.format(2),
                select_accuracy(model, NON_AMBIGUOUS, aggregation="min"),
                at_least=0.99,
                scale=PROPORTION,
            )
            for model in ("RNN-FW", "FF-FW")
        ),
        Claim(
            "The parameter-matched RNN is much worse at length 10",
            f"accuracy {presentation_range}, RNN-FW's minus that of RNN-220 {describe_model('RNN-220', 10)}",
            select_accuracy("RNN-FW", NON_AMBIGUOUS, (10,))
            - select_accuracy("RNN-220", NON_AMBIGUOUS, (10,)),
            at_least=0.2,
            scale=UNBOUNDED,
        ),
        Claim(
            "The parameter-matched RNN fails completely at length 30",
            f"accuracy {presentation_range} {describe_model('RNN-220', 30)}",
            select_accuracy("RNN-220", NON_AMBIGUOUS, (30,)),
            at_most=0.1,
            scale=PROPORTION,
        ),
        Claim(
            "RNN-FW is perfect on ambiguous sequences from presentation 3",
            min_measure.format(3),
            select_accuracy("RNN-FW", AMBIGUOUS, first_presentation=3, aggregation="min"),
            at_least=0.99,
            scale=PROPORTION,
        ),
        Claim(
            "FF-FW loses accuracy on ambiguous sequences",
            f"non-ambiguous minus ambiguous accuracy {presentation_range}",
            select_accuracy("FF-FW", NON_AMBIGUOUS) - select_accuracy("FF-FW", AMBIGUOUS),
            at_least=0.05,
            scale=UNBOUNDED,
        ),
        Claim(
            "The RNN is as poor on ambiguous sequences as on the others",
            f"RNN-220's non-ambiguous minus ambiguous accuracy {presentation_range}",
            select_accuracy("RNN-220", NON_AMBIGUOUS) - select_accuracy("RNN-220", AMBIGUOUS),
            at_least=-0.05,
            at_most=0.05,
            scale=UNBOUNDED,
        ),
        Claim(
            "An RNN of 1024 units predicts sequences of length 10",
            f"accuracy {presentation_range} {describe_model('RNN-1024', 10)}",
            select_accuracy("RNN-1024", NON_AMBIGUOUS, (10,)),
            at_least=0.9,
            scale=PROPORTION,
        ),
        Claim(
            "An RNN of 1024 units still fails at length 30",
            f"accuracy {presentation_range} {describe_model('RNN-1024', 30)}",
            select_accuracy("RNN-1024", NON_AMBIGUOUS, (30,)),
            at_most=0.5,
            scale=PROPORTION,
        ),
    ]

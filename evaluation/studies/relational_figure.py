"""The figure of the relational study."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from agents.memory.map import MapMemory
from evaluation.figures import style
from evaluation.measures import Scale, estimate
from evaluation.studies import walks
from evaluation.studies.card_sorting import RESET, RNN_FW
from evaluation.studies.claims import NON_NEGATIVE, PROPORTION
from wcst_env import Graph

# The values of the column `agent` in the study's tables, beside RNN_FW and RESET.
MAP = "winn-rnn-fw-map"
UNTRAINED_MAP = "the same, untrained"
EDGE_TABLE = "table of edges taken"
NODE_TABLE = "knows the graph"
_BAR_STYLES = {
    MAP: ("RNN-FW with the move", style.get_colour(MAP)),
    UNTRAINED_MAP: (UNTRAINED_MAP, "#DDBBD8"),
    RNN_FW: ("the paper's RNN-FW", style.get_colour(RNN_FW)),
    RESET: ("Reset", style.get_colour(RESET)),
    EDGE_TABLE: (EDGE_TABLE, "0.65"),
    NODE_TABLE: (NODE_TABLE, "0.15"),
}
"""Each agent's legend label and colour."""
_BAR_GROUP_WIDTH = 0.84
_STATE_WALK_LENGTH = 1_000


def plot_figure(
    memory_scores: pd.DataFrame, agent_scores: pd.DataFrame, graph: Graph, memory: MapMemory, recipe: str
) -> Figure:
    """Plot the study's six panels.

    Args:
        memory_scores: The scores of the memories alone.
        agent_scores: The scores of the memories inside WiNN.
        graph: The graph on which hidden states are plotted.
        memory: An empty memory that was meta-trained on `graph`.
        recipe: WiNN's recipe, for the footnote.
    """
    figure, axes = style.create_panels(3, 2, (5.2, 2.9), width_ratios=[1.3, 1])
    recall_panel, transfer_panel, error_panel, state_panel, new_edge_panel, position_panel = axes.flat
    in_distribution = memory_scores[memory_scores["trained_on"] == memory_scores["world"]]
    _plot_bars(recall_panel, in_distribution, "new_edges", PROPORTION)
    _plot_bars(position_panel, in_distribution.dropna(), "same_place", PROPORTION)
    _plot_bars(error_panel, agent_scores, "errors_per_block", NON_NEGATIVE)
    _plot_bars(new_edge_panel, agent_scores, "new_edge_errors", NON_NEGATIVE)
    _plot_transfer(transfer_panel, memory_scores[memory_scores["agent"] == MAP])
    _plot_hidden_states(state_panel, graph, memory)
    for panel, title, label in (
        (recall_panel, "Alone: never-taken edges to known nodes", "Share predicted"),
        (transfer_panel, "Alone: the same in other worlds", "Trained on"),
        (error_panel, "Inside WiNN: all blocks from sequence 3 on", "Errors a block"),
        (new_edge_panel, "Inside WiNN: after a never-taken edge", "Errors a block"),
        (state_panel, "Hidden states of one walk on the 5 x 5 grid", "Component 2"),
        (position_panel, "The nearest earlier state is at the same node", "Share of new edges"),
    ):
        panel.set_title(title, fontsize=10)
        panel.set_ylabel(label)
    handles = {bars.get_label(): bars for bars in (*recall_panel.containers, *error_panel.containers)}
    figure.legend(handles.values(), handles, loc="outside upper center", ncols=6, frameon=False, fontsize=9)
    footnote = (
        f"Means over seeds, with 95% intervals. WiNN recipe: {recipe}. Inside WiNN, all agents are told of "
        "each switch. The first is also given the move, and the two tables the node."
    )
    return style.add_footnote(figure, footnote)


def _plot_bars(panel: Axes, table: pd.DataFrame, column: str, scale: Scale) -> None:
    """Plot the mean and interval of `column`, with a bar for each agent, grouped by world."""
    worlds = table["world"].unique()
    agents = [agent for agent in _BAR_STYLES if agent in set(table["agent"])]
    width = _BAR_GROUP_WIDTH / len(agents)
    for index, agent in enumerate(agents):
        rows = table[table["agent"] == agent]
        label, colour = _BAR_STYLES[agent]
        estimates = [estimate(rows[rows["world"] == world][column], scale) for world in worlds]
        means, lows, highs = np.transpose(estimates)
        positions = np.arange(len(worlds)) - _BAR_GROUP_WIDTH / 2 + (index + 0.5) * width
        panel.bar(positions, means, 0.9 * width, color=colour, label=label)
        panel.vlines(positions, lows, highs, color="black", linewidth=0.8)
    panel.set_xticks(range(len(worlds)), [_wrap_label(world) for world in worlds], fontsize=8)


def _wrap_label(world: str) -> str:
    return world.replace(" grid, each ", ", each\n").replace(" grid", "\ngrid")


def _plot_transfer(panel: Axes, map_scores: pd.DataFrame) -> None:
    """Plot the map memory's accuracy on new edges as a (training world, test world) heat map."""
    transfers = map_scores[map_scores["trained_on"] != map_scores["world"]]
    table = map_scores.pivot_table("new_edges", "trained_on", "world")
    table = table.loc[transfers["trained_on"].unique(), sorted(set(transfers["world"]))]
    panel.imshow(table, "Purples", vmin=0, vmax=2, aspect="auto")
    for (row, column), accuracy in np.ndenumerate(table.to_numpy()):
        panel.text(column, row, f"{accuracy:.0%}", ha="center", va="center", fontsize=9)
    panel.set_xticks(range(table.shape[1]), [_wrap_label(world) for world in table.columns], fontsize=8)
    panel.set_yticks(range(len(table)), [_wrap_label(world) for world in table.index], fontsize=8)
    panel.set_xlabel("Tested on")


def _plot_hidden_states(panel: Axes, graph: Graph, memory: MapMemory) -> None:
    """Plot the hidden states of one walk on the first two principal components of the nodes' mean states.

    Lines join the mean states of nodes that are adjacent in `graph`.
    """
    rng = np.random.default_rng(0)
    (nodes,), (moves,) = graph.walks(1, _STATE_WALK_LENGTH, rng)
    _, states = walks.replay_walk(memory, walks.sample_node_vectors(graph, rng), nodes, moves)
    node_means = pd.DataFrame(states).groupby(nodes).mean().reindex(range(len(graph))).to_numpy()
    centre = node_means.mean(axis=0)
    components = np.linalg.svd(node_means - centre, full_matrices=False).Vh[:2].T
    node_points = (node_means - centre) @ components
    for node, move in np.argwhere(graph.edges >= 0):
        panel.plot(*node_points[[node, graph.edges[node, move]]].T, color="0.7", linewidth=0.8, zorder=0)
    x, y = ((states - centre) @ components).T
    # The stride of 7 gives adjacent nodes distant colours.
    panel.scatter(x, y, s=5, c=nodes * 7 % len(graph), cmap="turbo")
    panel.set(xlabel="Component 1 (a colour for each node)", xticks=[], yticks=[])

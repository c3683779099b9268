"""Whether the sequence memory can learn a graph's structure and predict the target of an unused edge.

The memories are tested in isolation, with weights meta-trained for each seed, and inside WiNN, with the
agents' default weights.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import loky
import numpy as np
import pandas as pd
import torch

from agents.memory.map import MAP_STEPS, EdgeTable, MapMemory, NodeTable
from agents.memory.pretrain_map import MapNetwork, train_map
from agents.memory.weights import load_map_weights, load_memory_factory
from evaluation.figures import style
from evaluation.studies import walks
from evaluation.studies.card_sorting import RESET, RNN_FW, aggregate_by_seed, run_agents
from evaluation.studies.claims import PROPORTION, Claim, StudyOptions, mark_unpublished
from evaluation.studies.relational_figure import EDGE_TABLE, MAP, NODE_TABLE, UNTRAINED_MAP, plot_figure
from wcst_env import DEFAULT_RULES, Graph, Options


@dataclass(frozen=True)
class World:
    """A graph, given as environment options, with a vector or a rule at each node."""

    env: dict[str, Any]
    distinct_count: int | None = None
    """The number of distinct vectors or rules on the nodes, if they repeat."""

    @property
    def graph(self) -> Graph:
        graph = Options(**self.env).graph
        assert graph is not None
        return graph


SMALL_GRID = "3 x 4 grid"
MEDIUM_GRID = "5 x 5 grid"
LARGE_GRID = "7 x 7 grid"
WORLDS = {
    SMALL_GRID: World({"order": "grid"}),
    "3 x 4 grid, each rule twice": World({"order": "grid"}, 6),
    MEDIUM_GRID: World({"order": "grid", "grid": (5, 5)}),
    "ring": World({"order": "ring"}),
    "torus": World({"order": "torus"}),
    "communities": World({"order": "communities"}),
}
TRANSFER_SOURCES = (SMALL_GRID, MEDIUM_GRID, "torus")
TRANSFER_TARGETS = {
    SMALL_GRID: WORLDS[SMALL_GRID],
    MEDIUM_GRID: WORLDS[MEDIUM_GRID],
    LARGE_GRID: World({"order": "grid", "grid": (7, 7)}),
    "torus": WORLDS["torus"],
    "communities": WORLDS["communities"],
}
"""The test graphs for transfer. Each has four moves, so one memory can be tested on all of them."""
CONTROL_AGENTS = (
    RNN_FW,
    RESET,
    (RNN_FW, {"memory": "edge-table", "name": EDGE_TABLE}),
    (RNN_FW, {"memory": "node-table", "name": NODE_TABLE}),
)
WALK_COUNT = 100
SEQUENCE_COUNT = 6
BLOCK_LENGTH = 100
_QUICK_TRAINING_STEPS = 10


def run_study(options: StudyOptions) -> list[Claim]:
    """Test the memories alone and inside WiNN, and write a `relational-*.csv` for each, and the figure."""
    evaluate_seed = partial(_evaluate_memories, quick=options.quick)
    with loky.ProcessPoolExecutor(options.worker_count or None, env={"OMP_NUM_THREADS": "1"}) as pool:
        memory_scores = pd.concat(pool.map(evaluate_seed, range(options.seed_count)))
    agent_scores = pd.concat([_evaluate_agents(name, options) for name in WORLDS if name != MEDIUM_GRID])
    memory_scores.to_csv(options.output_directory / "relational-alone.csv", index=False)
    agent_scores.to_csv(options.output_directory / "relational-inside.csv", index=False)
    graph = WORLDS[MEDIUM_GRID].graph
    memory = _load_map_factory(graph, 0, options.quick)()
    figure = plot_figure(memory_scores, agent_scores, graph, memory, options.recipe)
    style.save_figure(figure, options.figure_directory, "relational")
    return mark_unpublished([*build_memory_claims(memory_scores), *build_agent_claims(agent_scores)])


def _load_map_factory(graph: Graph, seed: int, quick: bool) -> Callable[[], MapMemory]:
    """Return a factory of empty map memories, whose slow weights are meta-trained on `graph` from `seed`."""
    step_count = _QUICK_TRAINING_STEPS if quick else MAP_STEPS
    return partial(MapMemory, load_map_weights(graph, walks.VECTOR_SIZE, seed, step_count))


def _evaluate_memories(seed: int, quick: bool) -> pd.DataFrame:
    """Return the `WalkScores` for `seed` of each memory in `WORLDS`, and of each transfer pair."""
    walk_count = 2 if quick else WALK_COUNT
    rows = []
    for name, world in WORLDS.items():
        untrained_network = MapNetwork(walks.VECTOR_SIZE, world.graph, torch.Generator().manual_seed(seed))
        factories: dict[str, Callable[[], Any]] = {
            MAP: _load_map_factory(world.graph, seed, quick),
            UNTRAINED_MAP: partial(MapMemory, untrained_network.get_slow_weights()),
            RNN_FW: load_memory_factory("rnn-fw", walks.VECTOR_SIZE),
            EDGE_TABLE: partial(EdgeTable, walks.VECTOR_SIZE, seed),
            NODE_TABLE: partial(NodeTable, walks.VECTOR_SIZE, seed),
        }
        for agent, factory in factories.items():
            scores = walks.measure_recall(factory, world.graph, seed, walk_count, world.distinct_count)
            rows.append((agent, name, name, *scores))
    for source, target in product(TRANSFER_SOURCES, TRANSFER_TARGETS):
        if source != target:
            factory = _load_map_factory(WORLDS[source].graph, seed, quick)
            scores = walks.measure_recall(factory, TRANSFER_TARGETS[target].graph, seed, walk_count)
            rows.append((MAP, source, target, *scores))
    columns = ["agent", "trained_on", "world", *walks.WalkScores._fields]
    return pd.DataFrame(rows, columns=columns).assign(seed=seed)


def _evaluate_agents(world_name: str, options: StudyOptions) -> pd.DataFrame:
    """Return each seed's and agent's errors per block, from sequence 3 on and after any new edge."""
    world = WORLDS[world_name]
    sequence_count = 3 if options.quick else SEQUENCE_COUNT
    rule_stride = len(DEFAULT_RULES) // world.distinct_count if world.distinct_count else 1
    env = world.env | {
        "sequences": sequence_count,
        "block_length": BLOCK_LENGTH,
        "rules": DEFAULT_RULES[::rule_stride],
    }
    agents = [_train_quick_map_agent(world, options) if options.quick else MAP, *CONTROL_AGENTS]
    results = run_agents(
        options, agents, env, own_weights=False, scenario=world_name, pretraining_rules=DEFAULT_RULES
    )
    errors = aggregate_by_seed(results.summary, "errors_per_block", range(3, sequence_count + 1))
    columns = {
        "errors_per_block": errors.stack(),
        "new_edge_errors": results.measures["new_edge_errors"].aggregate_by_seed(
            results.summary, ["seed", "agent"]
        ),
    }
    return pd.DataFrame(columns).reset_index().assign(world=world_name, recipe=options.recipe)


def _train_quick_map_agent(world: World, options: StudyOptions) -> tuple[str, dict[str, Any]]:
    """Train a map memory on `world` for `_QUICK_TRAINING_STEPS`; return its agent's name and settings."""
    path = options.output_directory / "barely-trained-map.safetensors"
    train_map(path, world.graph, walks.VECTOR_SIZE, _QUICK_TRAINING_STEPS, 0)
    return MAP, {"memory": str(path), "name": MAP}


def build_memory_claims(memory_scores: pd.DataFrame) -> list[Claim]:
    """Return the claims on the map memory alone, from the table in `relational-alone.csv`."""
    map_rows = memory_scores[memory_scores["agent"] == MAP]

    def select_samples(source: str, target: str, column: str = "new_edges") -> np.ndarray:
        rows = map_rows[(map_rows["trained_on"] == source) & (map_rows["world"] == target)]
        return rows[column].to_numpy()

    build_accuracy_claim = partial(Claim, at_least=0.98, scale=PROPORTION)
    transfers = (
        (MEDIUM_GRID, SMALL_GRID),
        (SMALL_GRID, MEDIUM_GRID),
        (MEDIUM_GRID, LARGE_GRID),
        (SMALL_GRID, "torus"),
    )
    return [
        *(
            build_accuracy_claim(
                f"Alone, the memory learns the map: {name}",
                "share of never-taken edges to known nodes that it predicts",
                select_samples(name, name),
            )
            for name in WORLDS
        ),
        *(
            build_accuracy_claim(
                f"A map of the {source} serves on the {target}", "the same", select_samples(source, target)
            )
            for source, target in transfers
        ),
        Claim(
            f"The hidden state holds the position on the {MEDIUM_GRID}",
            "share of those returns on which the nearest earlier state was at the same node",
            select_samples(MEDIUM_GRID, MEDIUM_GRID, "same_place"),
            at_least=0.9,
            scale=PROPORTION,
        ),
    ]


def build_agent_claims(agent_scores: pd.DataFrame) -> list[Claim]:
    """Return the claims on the map memory inside WiNN, from the table in `relational-inside.csv`."""

    def divide_by_best_control(world: str, column: str, controls: list[str]) -> pd.Series:
        rows = agent_scores[agent_scores["world"] == world]
        errors = rows.pivot(index="seed", columns="agent", values=column)
        best_control = errors[controls].mean().idxmin()
        return errors[MAP] / errors[best_control]

    return [
        *(
            Claim(
                f"Inside WiNN it halves the errors: {world}",
                f"its errors from sequence 3 on, over those of the better of {RNN_FW} and {RESET}",
                divide_by_best_control(world, "errors_per_block", [RNN_FW, RESET]),
                at_most=0.5,
            )
            for world in agent_scores["world"].unique()
        ),
        Claim(
            f"It does so after never-taken edges too: {SMALL_GRID}",
            "its errors in those blocks, over those of the best of these two and the table of edges",
            divide_by_best_control(SMALL_GRID, "new_edge_errors", [RNN_FW, RESET, EDGE_TABLE]),
            at_most=0.5,
        ),
    ]

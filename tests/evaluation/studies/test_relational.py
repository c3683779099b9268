"""The claims of the relational study, on scripted tables."""

import pandas as pd

from evaluation.studies import relational
from evaluation.studies.card_sorting import RESET, RNN_FW
from evaluation.studies.relational import LARGE_GRID, MEDIUM_GRID, SMALL_GRID
from evaluation.studies.relational_figure import EDGE_TABLE, MAP, NODE_TABLE


def test_memory_claims_select_rows_by_training_and_test_world(assert_claims):
    accuracies = {(world, world): 0.9 + 0.01 * index for index, world in enumerate(relational.WORLDS)}
    accuracies |= {
        (MEDIUM_GRID, SMALL_GRID): 0.1,
        (SMALL_GRID, MEDIUM_GRID): 0.2,
        (MEDIUM_GRID, LARGE_GRID): 0.3,
        (SMALL_GRID, "torus"): 0.4,
    }
    rows = [(MAP, *worlds, accuracy, accuracy / 2) for worlds, accuracy in accuracies.items()]
    rows += [(RNN_FW, *worlds, 0, 0) for worlds in accuracies]
    table = pd.DataFrame(rows, columns=["agent", "trained_on", "world", "new_edges", "same_place"])
    expected = [(accuracy, 0.98, None) for accuracy in accuracies.values()]
    assert_claims(relational.build_memory_claims(table), [*expected, (0.46, 0.9, None)])


def test_agent_claims_divide_by_the_best_control(assert_claims):
    rows = [
        (SMALL_GRID, MAP, 1, 3),
        (SMALL_GRID, RNN_FW, 8, 9),
        (SMALL_GRID, RESET, 4, 8),
        (SMALL_GRID, EDGE_TABLE, 2, 5),
        (SMALL_GRID, NODE_TABLE, 0.5, 0.5),
        ("ring", MAP, 2, 1),
        ("ring", RNN_FW, 5, 1),
        ("ring", RESET, 10, 1),
    ]
    table = pd.DataFrame(rows, columns=["world", "agent", "errors_per_block", "new_edge_errors"]).assign(
        seed=0
    )
    assert_claims(
        relational.build_agent_claims(table), [(0.25, None, 0.5), (0.4, None, 0.5), (0.6, None, 0.5)]
    )

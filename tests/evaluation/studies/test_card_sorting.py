"""The claims of the card-sorting studies, on scripted summaries whose values are known."""

from pathlib import Path

import pandas as pd
import pytest

from evaluation.studies import (
    adaptation,
    detection,
    flexibility,
    recall,
    representations,
    sensitivity,
    stability,
)
from evaluation.studies.card_sorting import DETECT, RESET, RNN_FW, WINN, compute_detection_scores
from evaluation.studies.claims import UNBOUNDED, Claim, StudyOptions


def create_summary(**columns):
    """Return a summary of two identical seeds. Each column maps an agent to its value in each sequence."""
    table = pd.DataFrame({name: pd.DataFrame(values).stack() for name, values in columns.items()})
    table = table.rename_axis(["sequence", "agent"]).reset_index()
    table["sequence"] += 1
    return pd.concat([table.assign(seed=seed) for seed in (0, 1)], ignore_index=True)


def expand_phases(first, middle, late, shuffled, last):
    """Return values for sequences 1, 3 to 7, 8 to 10, 11 and 12, and an outlier for sequence 2."""
    return [first, 9999, *[middle] * 5, *[late] * 3, shuffled, last]


@pytest.fixture
def paper_summary():
    """Its means over sequences 3 to 10 are 170, 47, 15 and 35 updates, and 40, 25, 10.5 and 17 images."""
    return create_summary(
        context_updates={
            WINN: expand_phases(400, 200, 120, 132, 125),
            RESET: expand_phases(100, 50, 42, 63, 40),
            RNN_FW: expand_phases(200, 18, 10, 50, 20),
            DETECT: expand_phases(300, 38, 30, 90, 45),
        },
        images_to_criterion={
            WINN: expand_phases(90, 40, 40, 40, 40),
            RESET: expand_phases(90, 25, 25, 25, 25),
            RNN_FW: expand_phases(90, 10.8, 10, 16, 12),
            DETECT: expand_phases(90, 20, 12, 15, 13),
        },
        switches={DETECT: [11, *[12] * 11]},
        switches_detected={DETECT: [4, 6, 6, 6, 6, 6, 12, 12, 12, 9, 12, 12]},
        detections={DETECT: [5, *[12] * 11]},
    )


@pytest.fixture
def fits():
    rows = [
        (WINN, 0, 0.5, 0.01, 0.02, 0.6, 0.8),
        (WINN, 1, 0.7, 0.03, 0.00, 0.4, 0.8),
        (RESET, 0, 0.02, 0.72, 0.01, 0.8, 0.9),
        (RESET, 1, 0.04, 0.90, 0.04, 0.9, 0.9),
        (RNN_FW, 0, 0.2, 0.5, 0.00, 0.7, 0.9),
        (RNN_FW, 1, 0.1, 0.6, 0.01, 0.7, 0.9),
        (DETECT, 0, 0.1, 0.35, 0.01, 0.7, 0.9),
        (DETECT, 1, 0.5, 0.45, 0.01, 0.7, 0.9),
    ]
    return pd.DataFrame(
        rows, columns=["agent", "seed", "temporal", "rule", "repetition", "r_squared", "ceiling"]
    )


def test_adaptation_claims_match_expected_ratios(paper_summary, assert_claims):
    untrained = create_summary(
        context_updates={
            WINN: expand_phases(900, 7, 300, 7, 7),
            RESET: expand_phases(800, 7, 100, 7, 7),
            RNN_FW: expand_phases(700, 7, 0, 7, 7),  # 0 updates count as 1
            DETECT: expand_phases(600, 7, 50, 7, 7),
        }
    )
    ranking = [(170 / 47, 1, None), (15 / 35, None, 1), (35 / 47, 0.67, 1.5)]
    first_sequence = [(0.25, None, 1), (0.5, None, 1), (0.75, None, 1)]
    shuffle = [(1.1, 0.67, 1.5), (1.5, 0.67, 1.5)]
    shuffle += [(5, 2, None), (0.4, None, 1), (2, 1, None), (3, 2, None), (0.5, None, 1), (1.5, 1, None)]
    criterion = [(17 / 40, None, 0.75), (17 / 25, None, 1), (10.5, None, 11), (6, 2, None), (3, 2, None)]
    untrained_ratios = [(3, 2, None), (3, 1, None), (1 / 50, None, 1)]
    claims = adaptation.build_claims(paper_summary, untrained)
    assert_claims(claims, ranking + first_sequence + shuffle + criterion + untrained_ratios)
    assert {claim.verdict for claim in claims} == {"reproduced"}


def test_ranking_claims_are_not_reproduced_if_winn_and_rnn_fw_are_swapped(paper_summary):
    claims = adaptation.build_ranking_claims(paper_summary.replace({WINN: RNN_FW, RNN_FW: WINN}))
    assert [claim.verdict == "reproduced" for claim in claims] == [False, False, True, True, False, False]


def test_detection_claims_pool_counts_over_sequences(paper_summary, assert_claims):
    pretrained_claims = detection.build_pretrained_claims(paper_summary, range(1, 13))
    assert_claims(pretrained_claims, [(103 / 137, 0.85, None), (103 / 143, 0.85, None), (4 / 11, 0.75, None)])
    untrained_claims = detection.build_untrained_claims(paper_summary)
    assert_claims(untrained_claims, [(4 / 11, None, 0.5), (45 / 48, 0.85, None), (103 / 137, 0.85, None)])


def test_precision_is_zero_without_detections():
    summary = create_summary(
        switches={DETECT: [12]}, switches_detected={DETECT: [0]}, detections={DETECT: [0]}
    )
    assert compute_detection_scores(summary, DETECT, [1])["precision"].tolist() == [0, 0]


def test_representation_claims_match_expected_variances(fits, assert_claims):
    winn = [(0.6, 0.1, None), (0.02, None, 0.05), (0.625, None, 0.9)]
    rnn_fw = [(0.4, 0, None), (0.15, 0.05, None)]
    detect = [(0.1, -0.1, 0.1), (0.15, 0, None)]
    reset = [(0.9, 0.9, None), (0.03, None, 0.05)]
    all_agents = [(0.03, None, 0.05), (0.25, 0, None)]
    assert_claims(representations.build_claims(fits), winn + rnn_fw + detect + reset + all_agents)


def test_flexibility_claims_use_sequences_three_and_four_of_each_scenario(assert_claims):
    frozen = flexibility.FROZEN_AGENT
    simple = create_summary(
        images_to_criterion={
            WINN: [99, 99, 10, 30],
            "cnn-finetune": [1, 1, 80, 80],
            "cnn-readout": [1, 1, 16, 16],
        },
        late_accuracy={frozen: [0, 0, 0.96, 1]},
    )
    compositional = create_summary(late_accuracy={frozen: [0, 0, 0.7, 0.9]})
    noisy = create_summary(late_accuracy={frozen: [0, 0, 0.9, 0.94]})
    claims = flexibility.build_claims(simple, compositional, noisy)
    assert_claims(
        claims, [(0.25, None, 1), (1.25, None, 1), (0.98, 0.95, None), (0.8, 0.9, None), (0.92, 0.9, None)]
    )
    assert [claim.verdict == "reproduced" for claim in claims] == [True, False, True, False, True]


def test_stability_claims_detect_one_diverged_sequence(assert_claims):
    accuracies = [*[0.5] * 8, 0.99, 0.97, *[1.0] * 19, 0.6]
    claims = stability.build_claims(create_summary(late_accuracy={WINN: accuracies}))
    assert_claims(claims, [(0.97, 0.98, None), (1, 0.9, None), (0.6, 0.95, None)])
    assert [claim.verdict for claim in claims] == ["does not hold", "inconclusive", "does not hold"]


def test_recall_claims_compare_each_order_with_its_baseline(assert_claims):
    def create_order_summary(errors, baseline_agent):
        return create_summary(
            errors_per_block={
                recall.RECALL: errors,
                baseline_agent: [8] * 12,
                recall.REWARD_ONLY_OBSERVER: [2] * 12,
            },
            switches={recall.RECALL: [12] * 12},
            switches_detected={recall.RECALL: [9] * 12},
            detections={recall.RECALL: [10] * 12},
        )

    fixed = create_order_summary([50, 50, 2, 2, 2, 0.5, 0.5, 0.25, 0.25, 0.5, 50, 0.75], DETECT)
    shuffled = create_order_summary([3] * 12, WINN)
    ablated = create_summary(
        errors_per_block={"no library": [0, 0, 4, 5, 6], "no order model": [0, 0, 1, 1, 1]}
    )
    detection_rows = [(0.9, 0.98, None), (0.75, 0.98, None)]
    fixed_rows = [(1, None, 1.5), (1 / 8, None, 0.5), (1 / 2, None, 1.5), *detection_rows]
    shuffled_rows = [(3, None, 2.5), (3 / 8, None, 0.5), (3 / 2, None, 1.5), *detection_rows]
    claims = recall.build_claims(fixed, shuffled, ablated)
    assert_claims(claims, [*fixed_rows, *shuffled_rows, (1.5, None, 1.2), (3, 0, None), (-1, 0, None)])
    assert {claim.statement: claim.verdict for claim in claims[-2:]} == {
        "With no library it is worse": "holds",
        "With no order model it is worse": "does not hold",
    }


def test_sensitivity_selects_a_claim_for_each_conclusion(paper_summary, fits):
    claims = sensitivity.select_conclusions(paper_summary, fits)
    expected_means = [170 / 47, 15 / 35, 35 / 47, 79 / 113, 79 / 119, 0.6, 0.02, 0.4, 0.15, 0.25]
    assert [claim.estimate.mean for claim in claims.values()] == pytest.approx(expected_means)
    assert claims["WiNN drifts"].statement == "WiNN's contexts drift with time"


@pytest.mark.parametrize(
    ("worse_samples", "better_samples"),
    [([2, 2, 2], [3, 3, 3]), ([0, 10, 20], [2, 2, 2]), ([0, 0, 0], [-20, -10, 0])],
    ids=["smaller margin", "inconclusive", "not reproduced"],
)
def test_worst_case_claim_ranks_by_verdict_before_margin(worse_samples, better_samples):
    claims = {
        variant: Claim("statement", "ratio", samples, at_least=1, scale=UNBOUNDED)
        for variant, samples in (("better", better_samples), ("worse", worse_samples))
    }
    claim = sensitivity.build_worst_case_claim("WiNN drifts", claims)
    assert claim.samples == worse_samples
    assert claim.statement == "Under every pretraining: WiNN drifts"
    assert claim.measure == "ratio, at its worst (worse)"


def test_only_the_variant_that_equals_the_recipe_has_no_settings():
    variants = sensitivity.list_pretraining_variants(StudyOptions(Path(), recipe="paper"))
    assert [bool(settings) for settings in variants.values()] == [True, False, True, True, True, True, True]
    assert variants["its own routine"] == {"pretraining_sequences": 10}

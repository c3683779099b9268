"""The measures of the choice task: the card-sorting measures that also apply to it."""

from dataclasses import replace

from evaluation.measures import wcst
from evaluation.measures.declaration import list_measures

accuracy = replace(
    wcst.accuracy, table="", meaning="The fraction of trials on which the correct card was chosen."
)

_REPLACEMENTS = (
    accuracy,
    replace(wcst.errors_per_block, meaning="Chosen cards that break the rule, whatever the feedback."),
    replace(
        wcst.images_to_criterion,
        label="Trials to criterion",
        meaning="Trials under a new rule until 9 of the last 10 choices are correct, or else all of its "
        "trials. The minimum is 10, and shorter rules are excluded.",
    ),
    replace(wcst.perseverative_errors, meaning="Errors per block whose card follows the previous rule."),
)
# Balanced accuracy needs positive and negative trials, and the other three need a suite.
_OMITTED = (wcst.balanced_accuracy, wcst.avoidable_errors, wcst.avoided_errors, wcst.suite_score)

MEASURES = {measure.name: measure for measure in list_measures(wcst) if measure not in _OMITTED} | {
    measure.name: measure for measure in _REPLACEMENTS
}
"""The measures by name, in the order of the summary's columns."""

"""`wcst compare`."""

import sys

from evaluation.commands.compare_arguments import parse_arguments


def run_comparison(arguments: list[str]) -> bool:
    """Run the comparison that `arguments` describe, print its table, and return whether no run failed."""
    config = parse_arguments(arguments)
    # These imports are deferred, so that --help and argument errors do not wait for pyarrow and pandas.
    from evaluation import experiment

    results = experiment.compare(config)
    if results.runs:
        from evaluation.report.terminal import print_table

        print_table(results, config)
        print(f"Trial logs, summary.csv, figures and report.html are in {config.out}")
    if results.failures:
        print(f"error: {len(results.failures)} runs failed; their tracebacks are above.", file=sys.stderr)
    return not results.failures

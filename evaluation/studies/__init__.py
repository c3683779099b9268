"""One module for each experiment, each with `run_study(options) -> list[Claim]`."""

"""The subcommands of `wcst`. Most have a dataclass of options, and a function that takes it."""

"""Resolution of an agent description, such as `winn(slow_rate=0)` or `my.py:Mine`, to an `AgentSpec`."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Any, NamedTuple

from agents import priors
from agents.interface import BatchAgent, Pretraining, Traits
from agents.registry import BUILTINS, WINN_AGENTS, Builtin
from agents.spec import AgentSpec
from wcst_env.common import notation, plugins
from wcst_env.common.errors import InputError
from wcst_env.common.fields import match_fields
from wcst_env.common.validation import convert_to_tuple, match_choice

ENTRY_POINT_GROUP = "wcst.agents"
PRETRAINING_FIELDS = tuple(field.name for field in dataclasses.fields(Pretraining))


class AgentCall(NamedTuple):
    """A parsed agent description. It is itself a valid description."""

    target: Any
    """A registered name, `FILE.py:CLASS`, `MODULE:CLASS`, a class or a pickled class."""
    settings: dict[str, Any]


@dataclass(frozen=True)
class _AgentSource:
    """The result of looking up an `AgentCall.target`."""

    code: Any
    registered_name: str = ""
    """The agent's key in `BUILTINS`, or the name of its entry point, if it has either."""
    builtin: Builtin | None = None


@dataclass(frozen=True)
class _ResolvedSettings:
    """The fields of `AgentSpec` that follow from an agent's class and its settings."""

    settings: dict[str, Any]
    pretraining_options: dict[str, Any]
    traits: Traits
    settable: tuple[str, ...] | None


def split_agent(agent: Any) -> AgentCall:
    """Parse `agent`, which is a string, a class, or a pair of either and a dict of settings."""
    if isinstance(agent, tuple):
        target, settings = split_agent(agent[0])
        return AgentCall(target, settings | dict(agent[1]))
    if isinstance(agent, str):
        return AgentCall(*notation.parse_call(agent))
    if not isinstance(agent, type | plugins.PickledCode):
        raise InputError(f"An agent is a name or a class, not {agent!r}. Pass the class itself.")
    return AgentCall(agent, {})


def make_agent_portable(agent: Any) -> AgentCall:
    """Return the description `agent` in a form that `resolve_agent` accepts in another process."""
    target, settings = split_agent(agent)
    if str(target).casefold() in BUILTINS:
        settings = {name: plugins.make_portable(value) for name, value in settings.items()}
    return AgentCall(plugins.make_portable(target), settings)


def is_builtin(agent: Any) -> bool:
    """Return whether `agent` describes a built-in agent, none of whose settings names a user's code."""
    target, settings = split_agent(agent)
    return str(target).casefold() in BUILTINS and not any(map(plugins.is_code, settings.values()))


def resolve_agent(
    agent: Any, task: str, shared: Mapping[str, Any] = {}, strict: bool = True, recipe: str = ""
) -> AgentSpec:
    """Load the class that `agent` describes, and validate its settings.

    Args:
        agent: A description that `split_agent` accepts.
        task: The name of the task.
        shared: A comparison's values of `Pretraining`. They are defaults for an agent that can use them.
        strict: Whether to reject a setting that would have no effect.
        recipe: The default `recipe` of the agents in `WINN_AGENTS`.
    """
    target, settings = split_agent(agent)
    source = _find_source(target, task)
    agent_class = plugins.load_code(source.code)
    kind = source.registered_name if source.builtin else getattr(agent_class, "__name__", repr(agent_class))
    if "name" in settings:
        label = str(settings.pop("name"))
    else:
        label = notation.format_call(source.registered_name or _get_display_name(agent_class, kind), settings)
    _validate_methods(agent_class, kind)

    if recipe and source.builtin and kind in WINN_AGENTS:
        shared = {**shared, "recipe": recipe}
    batched = isinstance(agent_class, type) and issubclass(agent_class, BatchAgent)
    if batched:
        resolved = _resolve_batch_settings(agent_class, kind, settings, shared, strict)
    else:
        resolved = _resolve_single_settings(agent_class, kind, settings, shared)

    prior = source.builtin.prior if source.builtin else priors.get_declared_prior(agent_class)
    if prior == priors.FROM_TASK and not (source.builtin or resolved.pretraining_options):
        raise InputError(f"{kind} has prior_knowledge = 'task', so its constructor must name `task`.")
    graph_privileges = getattr(agent_class, "privileges_on_graphs", ())
    uses_choice_adapter = task == "choice" and not getattr(agent_class, "chooses_card", False)
    if uses_choice_adapter:
        _validate_choice_support(agent_class, kind, resolved.traits)
    return AgentSpec(
        label=label,
        kind=kind,
        code=source.code,
        builtin=source.builtin,
        batched=batched,
        settings=resolved.settings,
        pretraining_options=resolved.pretraining_options,
        traits=resolved.traits,
        settable=resolved.settable,
        prior=prior,
        graph_privileges=tuple(convert_to_tuple(graph_privileges, "privileges_on_graphs")),
        uses_choice_adapter=uses_choice_adapter,
    )


def _find_source(target: Any, task: str) -> _AgentSource:
    """Look `target` up in `BUILTINS` and then in the entry points, unless it refers to a class directly."""
    if not isinstance(target, str) or ":" in target:
        return _AgentSource(target)
    if target.endswith(".py"):
        raise InputError(f"The agent {target} names only a file. Name the class too, as {target}:CLASS.")
    builtin = BUILTINS.get(target.casefold())
    if builtin is None:
        installed = {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP)}
        entry_point = installed[match_choice(target, [*BUILTINS, *installed], "agent")]
        return _AgentSource(f"{entry_point.module}:{entry_point.attr}", entry_point.name)
    if task not in builtin.tasks:
        alternatives = ", ".join(name for name, entry in BUILTINS.items() if task in entry.tasks)
        raise InputError(f"{target} is not an agent for the {task} task. Choose from: {alternatives}.")
    return _AgentSource(builtin.target, target.casefold(), builtin)


def _get_display_name(agent_class: Any, default: str) -> str:
    """Return `agent_class.name` if it is a string and is not inherited, and otherwise `default`."""
    name = vars(agent_class).get("name") if isinstance(agent_class, type) else None
    return name if isinstance(name, str) else default


def _validate_methods(agent_class: Any, kind: str) -> None:
    for method in ("act", "observe"):
        if getattr(agent_class, method, None) in (None, getattr(BatchAgent, method)):
            raise InputError(
                f"{kind} needs two methods, act(observation) and observe(feedback): add {method}."
            )


def _validate_choice_support(agent_class: Any, kind: str, traits: Traits) -> None:
    """Raise `InputError` unless `ChoiceAdapter` can wrap `agent_class`."""
    if getattr(agent_class, "predict_probability", None) in (None, BatchAgent.predict_probability):
        raise InputError(
            f"{kind} cannot play the choice task. If it answers yes or no to one card, add the method "
            "predict_probability(observations). If it takes all cards and returns an index, set the class "
            "attribute chooses_card = True."
        )
    if card_privileges := {"label", "factors"}.intersection(traits.privileges):
        raise InputError(
            f"In the choice task, the privilege {min(card_privileges)!r} describes all cards of a trial, but "
            f"{kind} answers for one. Remove the privilege, or write the agent with chooses_card = True."
        )


def _resolve_batch_settings(
    agent_class: Any, kind: str, settings: dict[str, Any], shared: Mapping[str, Any], strict: bool
) -> _ResolvedSettings:
    """Validate `settings`, with defaults from `shared`, against the `Settings` of a `BatchAgent`."""
    if not hasattr(agent_class.Settings, "__dataclass_fields__"):
        raise InputError(f"{kind}.Settings must be a dataclass. Decorate it with @dataclasses.dataclass.")
    defaults = {field.name: field.default for field in dataclasses.fields(agent_class.Settings)}
    # A built-in agent declares every setting that it uses. A user's agent may read these from `batch.task`.
    task_fields = (
        () if kind in BUILTINS else tuple(name for name in PRETRAINING_FIELDS if name not in defaults)
    )
    pretraining_options = _pop_pretraining_options(settings, shared, task_fields)
    explicit = match_fields(agent_class.Settings, settings, f"setting of {kind}")
    overrides = {name: value for name, value in shared.items() if name in defaults} | explicit
    instance = agent_class.Settings(**overrides)
    traits = agent_class.traits(kind, instance)
    for name in explicit:
        if strict and name in traits.unused and getattr(instance, name) != defaults[name]:
            raise InputError(f"{name} would have no effect on this {kind}: {traits.unused[name]}")
    effective = {
        name: defaults[name] if name in traits.unused else getattr(instance, name) for name in defaults
    }
    pretraining_options |= {name: effective[name] for name in PRETRAINING_FIELDS if name in effective}
    return _ResolvedSettings(
        # The defaults of a user's agent are omitted, because they may not be serialisable.
        settings=effective if kind in BUILTINS else overrides,
        pretraining_options=pretraining_options,
        traits=traits,
        settable=(*defaults, *task_fields),
    )


def _resolve_single_settings(
    agent_class: Any, kind: str, settings: dict[str, Any], shared: Mapping[str, Any]
) -> _ResolvedSettings:
    """Validate `settings`, with defaults from `shared`, against the constructor of a user's `Agent`."""
    signature = plugins.get_signature(agent_class)
    parameter_names = list(signature.parameters)
    task_fields = PRETRAINING_FIELDS if "task" in parameter_names else ()
    pretraining_options = _pop_pretraining_options(settings, shared, task_fields)
    injected = {name: None for name in ("task", "device", *task_fields) if name in parameter_names}
    try:
        signature.bind("observation_space", "action_space", "seed", **injected | settings)
    except TypeError as error:
        raise InputError(
            f"{kind} must accept (observation_space, action_space, seed) and then its settings: {error}."
        ) from error
    traits = Traits(
        privileges=tuple(sorted(convert_to_tuple(getattr(agent_class, "privileges", ()), "privileges"))),
        uses_gpu="device" in parameter_names and settings.get("device") != "cpu",
        gpu_from=0 if "device" in settings else getattr(agent_class, "gpu_from", 0),
    )
    has_var_keyword = any(
        parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values()
    )
    settable = None if has_var_keyword else (*parameter_names[3:], *task_fields)
    return _ResolvedSettings(settings, pretraining_options, traits, settable)


def _pop_pretraining_options(
    settings: dict[str, Any], shared: Mapping[str, Any], names: tuple[str, ...]
) -> dict[str, Any]:
    """Remove the `Pretraining` fields `names` from `settings`, and return their validated values.

    A value comes from `settings`, or else from `shared`, or else is the field's default.
    """
    values = {name: shared[name] for name in names if name in shared}
    values |= {name: settings.pop(name) for name in names if name in settings}
    pretraining = Pretraining(**values)
    return {name: getattr(pretraining, name) for name in names}

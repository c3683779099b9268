"""Expanding one agent of a configuration into its variants, and validating them against each scenario."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from agents import priors
from agents.resolution import is_builtin, make_agent_portable, resolve_agent, split_agent
from agents.spec import AgentSpec
from evaluation.config.sweeps import iterate_points
from evaluation.running.reward_checks import probe_reward_signs, reads_reward_sign
from evaluation.running.runs import Scenario
from wcst_env.common import notation, plugins
from wcst_env.common.errors import InputError


@dataclass(frozen=True)
class AgentRequest:
    """An entry of `Config.agents`, in a form that can be sent to another process."""

    target: Any
    """The agent's name or class."""
    settings: dict[str, Any]
    """The settings that the entry specifies, without the swept ones."""
    sweep: dict[str, list[Any]]
    """The values of each swept setting, whether or not this agent has it."""
    recipe: str
    is_recording: bool = False
    """Whether the command records vectors, and so needs their sizes."""

    @property
    def has_user_code(self) -> bool:
        """Whether the class, one of its settings or a swept value is the user's code."""
        is_sweeping_code = any(plugins.is_code(value) for values in self.sweep.values() for value in values)
        return is_sweeping_code or not is_builtin((self.target, self.settings))


@dataclass(frozen=True)
class AgentVariant:
    """An agent in one scenario, at one point of the sweep."""

    spec: AgentSpec
    base_label: str
    """The label without `swept_settings`."""
    swept_settings: dict[str, Any]
    vector_sizes: dict[str, int]


def make_request(
    agent: Any, sweep: Mapping[str, list[Any]], recipe: str, is_recording: bool = False
) -> AgentRequest:
    """Return the request for `agent`, an entry of `Config.agents`, under the swept settings `sweep`."""
    original_target, _ = split_agent(agent)

    def make_value_portable(name: str, value: Any) -> Any:
        _, settings = make_agent_portable((original_target, {name: value}))
        return settings[name]

    target, settings = make_agent_portable(agent)
    sweep = {name: [make_value_portable(name, value) for value in values] for name, values in sweep.items()}
    return AgentRequest(target, settings, sweep, recipe, is_recording)


def resolve_variants(request: AgentRequest, scenarios: Sequence[Scenario]) -> list[list[AgentVariant]]:
    """Load the agent of `request`, and return its variants for each of `scenarios`."""
    return [_resolve_in_scenario(request, scenario) for scenario in scenarios]


def _resolve_in_scenario(request: AgentRequest, scenario: Scenario) -> list[AgentVariant]:
    """Return a variant in `scenario` for each combination of the applicable settings in `request.sweep`."""

    def resolve_spec(settings: Mapping[str, Any]) -> AgentSpec:
        agent = (request.target, settings)
        return resolve_agent(agent, scenario.task.name, scenario.pretraining_options, recipe=request.recipe)

    env = scenario.make_env(1)
    base_spec = resolve_spec(request.settings)
    if scenario.wrapper and reads_reward_sign(base_spec, scenario.task):
        probe_reward_signs(env, base_spec)
    _, info = env.reset(seed=0)
    sweep = {
        name: values
        for name, values in request.sweep.items()
        if _is_sweepable(name, base_spec, request.settings)
    }

    variants = []
    for point in iterate_points(sweep):
        settings = _apply_sweep_point(request.settings, point)
        if "name" in settings:
            settings["name"] = notation.format_call(base_spec.label, point)
        spec = (resolve_spec(settings) if point else base_spec).adapt_to_options(scenario.options)
        if scenario.suite and scenario.task.has_rules:
            if spec.needs_graph and not scenario.options.moves:
                continue  # the agent runs only in the settings with a graph, and gets no overall score
            _check_suite_pretraining(spec, scenario)
        spaces = env.single_observation_space, env.single_action_space
        batch = spec.make_batch(spaces, scenario.options, (spec.kind,), (0,), "cpu")
        spec.check_batch(batch)
        _check_privileges(spec, info)
        vector_sizes = spec.get_vector_sizes(batch) if request.is_recording else {}
        variants.append(AgentVariant(spec, base_spec.label, point, vector_sizes))
    return variants


def _is_sweepable(name: str, spec: AgentSpec, explicit_settings: Mapping[str, Any]) -> bool:
    """Return whether the agent has the setting `name`, and `explicit_settings` do not set it.

    A name such as `memory.rate` is a setting of a part that is the user's code.
    """
    part_name, _, part_setting = name.partition(".")
    if not part_setting:
        return spec.accepts_setting(name) and name not in explicit_settings
    part = explicit_settings.get(part_name)
    if not (isinstance(part, str) and plugins.is_code(part)):
        return False
    _, part_settings = notation.parse_call(part)
    return part_setting not in part_settings


def _apply_sweep_point(explicit_settings: Mapping[str, Any], point: Mapping[str, Any]) -> dict[str, Any]:
    settings = dict(explicit_settings)
    for name, value in point.items():
        part_name, _, part_setting = name.partition(".")
        if part_setting:
            target, part_settings = notation.parse_call(settings[part_name])
            settings[part_name] = notation.format_call(target, part_settings | {part_setting: value})
        else:
            settings[name] = value
    return settings


def _check_suite_pretraining(spec: AgentSpec, scenario: Scenario) -> None:
    """Raise `InputError` if the pretraining of `spec` gives more prior knowledge than `scenario` allows."""

    def classify_prior(pretraining_options: Mapping[str, Any]) -> str:
        probe = dataclasses.replace(
            spec, pretraining_options=dict(pretraining_options), prior=priors.FROM_TASK
        )
        return probe.adapt_to_options(scenario.options).prior

    if not spec.pretraining_options:
        return
    allowed_prior = classify_prior(scenario.pretraining_options)
    actual_prior = classify_prior(spec.pretraining_options)
    if priors.DECLARABLE.index(actual_prior) > priors.DECLARABLE.index(allowed_prior):
        raise InputError(
            f"In {scenario.name}, agents may know only {allowed_prior}, but the settings of {spec.label} "
            f"would pretrain it on {actual_prior}. Omit its pretraining and pretraining_rules."
        )


def _check_privileges(spec: AgentSpec, info: Mapping[str, Any]) -> None:
    """Raise `InputError` unless each privilege of `spec` is a public key of `info`."""
    available = [name for name in info if not name.startswith("_")]
    for name in spec.traits.privileges:
        if name not in available:
            raise InputError(f"{spec.label} asks for the privilege {name!r}. Choose from: {available}.")

"""The mistakes that `wcst check-agent` reports."""

import pytest

from evaluation.cli import main
from evaluation.commands.check_agent import find_problems
from wcst_env import InputError

pytestmark = pytest.mark.usefixtures("project", "in_process")

BATCH_AGENT_SOURCE = """
import dataclasses
import torch
import agents

class Batched(agents.BatchAgent):
    @dataclasses.dataclass
    class Settings:
        defect: str = ""

    def __init__(self, batch, settings):
        self.defect = settings.defect
        seeds = batch.seeds[:1] * len(batch) if self.defect == "shared seed" else batch.seeds
        self.generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        self.total = torch.zeros(len(batch))

    def act(self, images):
        noise = torch.stack([torch.randint(2, (), generator=generator) for generator in self.generators])
        return (self.total + noise) % 2 > 0

    def observe(self, feedback):
        self.total += feedback.reward

    def state(self):
        if self.defect == "missing state":
            return {"total": self.total}
        total = self.total.clone() if self.defect == "copied state" else self.total
        return {"total": total, "generators": self.generators}
"""


@pytest.fixture(autouse=True)
def batch_agent_file(project):
    path = project / "batched.py"
    path.write_text(BATCH_AGENT_SOURCE)
    return path


@pytest.mark.parametrize("agent", ["mine.py:Coin", "mine.py:Peeker", "batched.py:Batched"])
def test_correct_agent_has_no_problems(agent):
    assert find_problems(agent) == []


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ("mine.py:Unseeded", "Two runs with one seed differ"),
        ("mine.py:Coin(bias=0)", "always returns the action 0"),
        ("mine.py:Invalid", "follows the rule"),
        ("mine.py:Raises", "ZeroDivisionError"),
        ("batched.py:Batched(defect='shared seed')", "other seeds"),
        ("batched.py:Batched(defect='missing state')", "resumes from a checkpoint differs"),
        ("batched.py:Batched(defect='copied state')", "returns a copy of 'total'"),
    ],
)
def test_defect_is_reported(agent, message):
    (problem,) = find_problems(agent)
    assert message in problem


@pytest.mark.parametrize(
    ("name", "message"),
    [("NoSeed", "must accept"), ("Coin(bais=0)", "bais"), ("Cion", "Did you mean 'Coin'")],
)
def test_invalid_name_or_signature_is_rejected(name, message):
    with pytest.raises(InputError, match=message):
        find_problems(f"mine.py:{name}")


@pytest.mark.parametrize(
    ("bias", "exit_status", "output"), [(0.5, 0, "No problems found."), (0, 1, "Problem: ")]
)
def test_command_exit_status_reflects_problems(bias, exit_status, output, capsys):
    assert main(["check-agent", f"mine.py:Coin(bias={bias})", "--env.order", "fixed"]) == exit_status
    assert capsys.readouterr().out.startswith(output)


def test_debug_propagates_exception():
    with pytest.raises(ZeroDivisionError):
        find_problems("mine.py:Raises", debug=True)

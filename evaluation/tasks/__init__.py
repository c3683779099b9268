"""The tasks. To add one, subclass `TaskDefinition`, and list it in `TaskName` and `TASKS`."""

from typing import Any, Literal

from evaluation.tasks.base import Preset, TaskDefinition
from evaluation.tasks.choice import ChoiceTask
from evaluation.tasks.trajectory import TrajectoryTask
from evaluation.tasks.wcst import CardSortingTask
from wcst_env.common.validation import match_choice

TaskName = Literal["wcst", "choice", "trajectory"]
TASKS: dict[str, TaskDefinition[Any]] = {
    task.name: task for task in (CardSortingTask(), ChoiceTask(), TrajectoryTask())
}

__all__ = ["TASKS", "Preset", "TaskDefinition", "TaskName", "get_task"]


def get_task(name: str) -> TaskDefinition[Any]:
    """Return the task called `name`, in any letter case. Raise `InputError` if there is none."""
    return TASKS[match_choice(name, TASKS, "task")]

"""An environment that inverts the control flow of a training loop.

`learn()` calls `env.step(action)`, whereas the experiment calls `agent.act(observation)`. So `learn()` runs
in a thread, on an environment whose `step` passes the action to the caller's thread and blocks. Only one of
the two threads runs at any time, so the result is deterministic.
"""

import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

import gymnasium as gym
import torch
from threadpoolctl import threadpool_limits

from agents.interface import Feedback


class _StopTraining(BaseException):
    """The exception that unwinds the training loop."""


class RelayEnv(gym.Env):
    """The environment of a training thread, which calls `reset` and `step`. The agent calls `*_loop`."""

    def __init__(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        self.observation_space = observation_space
        self.action_space = action_space
        self._thread: threading.Thread | None = None

    @property
    def is_running(self) -> bool:
        """Whether a training thread exists."""
        return self._thread is not None

    def start_loop(self, loop: Callable[[], None], observation: Any) -> Any:
        """Run the endless `loop` in a thread whose `reset` returns `observation`. Return its first action."""
        self._feedback_queue: SimpleQueue[Feedback | None] = SimpleQueue()
        self._action_queue: SimpleQueue[Any] = SimpleQueue()
        self._observation = observation
        self._thread = threading.Thread(target=self._run_loop, args=[loop], name="learn", daemon=True)
        self._thread.start()
        return self._wait_for_action()

    def resume_loop(self, feedback: Feedback, observation: Any) -> Any:
        """Complete the blocked `step` with `feedback`, and return the loop's action for `observation`."""
        self._observation = observation
        self._feedback_queue.put(feedback)
        return self._wait_for_action()

    def stop_loop(self) -> None:
        """Unwind and join the training thread, if there is one."""
        thread, self._thread = self._thread, None
        if thread:
            self._feedback_queue.put(None)
            thread.join()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Return the last `observation` that was passed to `start_loop` or `resume_loop`."""
        return self._observation, {}

    def step(self, action: Any) -> Any:
        """Pass `action` to the agent's thread, and block until `resume_loop` or `stop_loop` is called."""
        self._action_queue.put(action)
        feedback = self._feedback_queue.get()
        if feedback is None:
            raise _StopTraining
        observation = feedback.observation if feedback.done else self._observation
        return observation, feedback.reward, feedback.done, False, {}

    def _wait_for_action(self) -> Any:
        try:
            action = self._action_queue.get()
            if isinstance(action, BaseException):
                raise action
        except BaseException:  # the loop's error, or Ctrl-C
            self.stop_loop()
            raise
        return action

    def _run_loop(self, loop: Callable[[], None]) -> None:
        try:
            # OpenMP's thread limit is thread-local, and torch sets it on a thread's first call.
            torch.get_num_threads()
            threadpool_limits(1, "openmp")
            loop()
        except _StopTraining:
            pass
        except BaseException as error:
            self._action_queue.put(error)

"""Baselines with WiNN's backbone and schedule of updates, but no context: only the weights adapt.

After an error, gradient descent updates the weights until the image is classified correctly. Then one Adam
step follows, whether or not there was an error.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Annotated, Any

import numpy as np

from agents.arrays import copy_array, get_namespace, move_to_device
from agents.backbone.frozen import FrozenBackbone
from agents.backbone.small_cnn import PARAMETER_NAMES, SmallCNN
from agents.baselines.plastic import PlasticNetwork, compute_parameter_sizes, flatten_weights
from agents.feedback import read_labels
from agents.interface import Batch, Feedback, SmallNetworkAgent
from agents.kernels.dispatch import make_ops
from agents.kernels.loss import compute_logistic_loss, compute_loss_gradient, compute_probability
from agents.kernels.ops import AdamState, compute_adam_schedule
from agents.torch_settings import isolate_agent
from agents.weight_editing import write_arrays
from wcst_env.common.fields import Between, Rate, ValidatedDataclass
from wcst_env.common.tensors import convert_tensor


@dataclass(frozen=True)
class ReadoutSettings(ValidatedDataclass):
    """The settings of `cnn-readout`."""

    backbone: str = ""
    """A file from `wcst pretrain backbone`, instead of the shipped one."""
    error_rate: Rate = 0.02
    """The learning rate of the gradient descent after an error."""
    max_error_steps: Annotated[int, Between(0, 10_000)] = 100
    """The maximum number of gradient descent steps on one image."""
    slow_rate: Rate = 0.015
    """The learning rate of the Adam step after every image."""
    readout_range: Rate = 0.0
    """The initial readout weights are uniform in [-readout_range, readout_range]."""


@dataclass(frozen=True)
class FinetuneSettings(ReadoutSettings):
    """The settings of `cnn-finetune`, which are those of `cnn-readout` with other defaults."""

    error_rate: Rate = 3e-4
    slow_rate: Rate = 5e-4
    readout_range: Rate = 0.01


@isolate_agent
class _WeightUpdateAgent(SmallNetworkAgent):
    """Base of both baselines. A run's weights are one vector: readout, bias, then `backbone_weights`."""

    def __init__(
        self, batch: Batch, settings: ReadoutSettings, backbone: SmallCNN, backbone_weights: np.ndarray
    ) -> None:
        self._settings = settings
        self._ops = make_ops(batch.device)
        self._checksum = backbone.checksum
        self._device = batch.device
        self.uses_torch = batch.device != "cpu"
        run_weights = []
        for seed in batch.seeds:
            readout = (
                np.random.default_rng([seed, 4]).uniform(-1, 1, backbone.features) * settings.readout_range
            )
            run_weights.append([np.concatenate([readout, [0], backbone_weights])])
        initial_weights = np.array(run_weights)  # (runs, 1, weights)
        self._adam = AdamState(
            *map(
                self._ops.make_array,
                (initial_weights, np.zeros_like(initial_weights), np.zeros_like(initial_weights)),
            )
        )
        self._logits = np.zeros(len(batch), np.float32)
        self._gradient = self._ops.make_array(np.ones(self.weights.shape))  # dlogit/dweights
        self._steps = np.zeros((), np.int64)
        self._diagnostics: dict[str, np.ndarray] = {}

    @property
    def weights(self) -> Any:
        """A writable view of the weights of all runs: (runs, weight count)."""
        return self._adam.weights[:, 0]

    @classmethod
    def check(cls, batch: Batch, settings: ReadoutSettings) -> None:
        """Raise `InputError` if `settings.backbone` cannot be read."""
        SmallCNN.load(settings.backbone)

    def _forward_images(self, images: Any) -> None:
        """Store `images`, and compute the logit and the gradient of every run."""
        raise NotImplementedError

    def _evaluate_run(self, run: int) -> None:
        """Recompute the logit and the gradient of `run` after its weights have changed."""
        raise NotImplementedError

    def _predict_logits(self, run: int, images: Any) -> np.ndarray:
        """Return the logit of each of `images` under the weights of `run`, and change no state."""
        raise NotImplementedError

    def predict_probability(self, observations: Any) -> np.ndarray:
        """Return the sigmoid of the logit of each card in `observations`: (runs, cards)."""
        cards = move_to_device(observations, self._device)
        return compute_probability(np.array([self._predict_logits(*entry) for entry in enumerate(cards)]))

    def act(self, observations: Any) -> np.ndarray:
        """Return 1 for each image of `observations` whose logit is positive."""
        self._forward_images(move_to_device(observations, self._device))
        return (self._logits > 0).astype(np.int64)

    def observe(self, feedback: Feedback) -> None:
        """Take gradient steps until each run predicts the label of `feedback`, and then one Adam step."""
        settings, logits = self._settings, self._logits
        labels = read_labels(feedback, logits > 0)
        loss = compute_logistic_loss(logits, labels)
        step_counts = np.zeros(len(labels), np.int16)
        for run in np.flatnonzero((logits > 0) != labels).tolist():
            while (logits[run] > 0) != labels[run] and step_counts[run] < settings.max_error_steps:
                step_size = settings.error_rate * float(compute_loss_gradient(logits[run], labels[run]))
                self.weights[run] -= step_size * self._gradient[run]
                self._evaluate_run(run)
                step_counts[run] += 1
        self._steps += 1
        loss_gradients = compute_loss_gradient(logits, labels).astype(np.float32)[:, None]
        schedule = move_to_device(compute_adam_schedule(settings.slow_rate, int(self._steps)), self._device)
        self._ops.step_adam_outer(
            self._adam, move_to_device(loss_gradients, self._device), self._gradient, schedule
        )
        self._diagnostics = {"loss": loss, "weight_updates": step_counts}

    def set_weights(self, run: int, weights: Mapping[str, np.ndarray]) -> None:
        write_arrays(self.get_weights(run), weights)

    def diagnostics(self) -> Mapping[str, np.ndarray]:
        return self._diagnostics

    def state(self) -> Mapping[str, Any]:
        weights, mean, square = self._adam
        return {
            "weights": weights,
            "mean": mean,
            "square": square,
            "steps": self._steps,
            "backbone": self._checksum,
        }


@isolate_agent
class Readout(_WeightUpdateAgent):
    """`cnn-readout`: the backbone is frozen, and only the readout is trained."""

    Settings = ReadoutSettings
    cpu_batch = 16

    def __init__(self, batch: Batch, settings: ReadoutSettings) -> None:
        backbone = SmallCNN.load(settings.backbone)
        super().__init__(batch, settings, backbone, np.empty(0))
        self._backbone = FrozenBackbone(backbone, batch.device)

    def get_weights(self, run: int) -> Mapping[str, Any]:
        """Return a writable view of the `readout` of `run`, whose last element is the bias."""
        return {"readout": self.weights[run]}

    def _forward_images(self, images: Any) -> None:
        features = self._backbone(images)
        self._gradient[:, :-1] = features
        self._logits[:] = _apply_readout(features, self.weights)

    def _evaluate_run(self, run: int) -> None:
        self._logits[run] = _apply_readout(self._gradient[run, None, :-1], self.weights[run, None])[0]

    def _predict_logits(self, run: int, images: Any) -> np.ndarray:
        return _apply_readout(self._backbone(images), self.weights[run, None])


@isolate_agent
class Finetune(_WeightUpdateAgent):
    """`cnn-finetune`: the backbone and the readout are both trained."""

    Settings = FinetuneSettings

    def __init__(self, batch: Batch, settings: FinetuneSettings) -> None:
        backbone = SmallCNN.load(settings.backbone)
        super().__init__(batch, settings, backbone, flatten_weights(backbone))
        self._shapes = backbone.shapes
        self._build_networks()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._build_networks()  # a copy's networks would otherwise hold copies of the weights, not views

    def get_weights(self, run: int) -> Mapping[str, Any]:
        """Return writable views of the weights of `run`, with the names and shapes of `WiNN`'s parameters."""
        vector = self.weights[run]
        _, readout_stop, *layer_stops = accumulate(compute_parameter_sizes(self._shapes))
        parts = (vector[start:stop] for start, stop in pairwise([readout_stop, *layer_stops]))
        views = {"readout": vector[:readout_stop]}
        for layer, shape in enumerate(self._shapes):
            views |= {f"stages.{layer}.{name}": next(parts) for name in PARAMETER_NAMES}
            kernel = views[f"stages.{layer}.kernel"].reshape(shape.kernel, shape.kernel, -1, shape.channels)
            views[f"stages.{layer}.kernel"] = get_namespace(kernel).moveaxis(kernel, (3, 2), (0, 1))
        return views

    def _build_networks(self) -> None:
        network_class: Any = PlasticNetwork
        if self._device != "cpu":
            from agents.baselines.plastic_on_gpu import AutogradNetwork as network_class
        self._networks = [
            network_class(self._shapes, weights, gradient)
            for weights, gradient in zip(self.weights, self._gradient, strict=True)
        ]

    def _forward_images(self, images: Any) -> None:
        self._pixels = _scale_pixels(images)
        for run in range(len(images)):
            self._evaluate_run(run)

    def _evaluate_run(self, run: int) -> None:
        self._logits[run] = self._networks[run].compute_logit(self._pixels[run])

    def _predict_logits(self, run: int, images: Any) -> np.ndarray:
        gradient = copy_array(self._gradient[run])  # `compute_logit` overwrites it
        logits = [self._networks[run].compute_logit(pixels) for pixels in _scale_pixels(images)]
        self._gradient[run] = gradient
        return np.array(logits)


def _scale_pixels(images: Any) -> Any:
    """Return each of the uint8 `images` as a flat vector of floats from -1 to 1."""
    return images.reshape(len(images), -1) * np.float32(1 / 127.5) - 1


def _apply_readout(features: Any, readout: Any) -> Any:
    """Return the logits (n,) of `features` under `readout` (n, features + 1), which ends with the bias."""
    return convert_tensor((features * readout[:, :-1]).sum(1) + readout[:, -1])

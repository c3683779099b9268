"""RNN-FW and its two controls as torch modules that take whole sequences, for meta-training.

Each maps elements (batch, time, size) to predictions of the same shape: entry t predicts element t + 1.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from agents.memory.rnn_fw import MIN_NORM
from agents.storage.tensor_files import Arrays


def apply_delta_rule(keys: Tensor, values: Tensor, queries: Tensor, eta: Tensor, alpha: Tensor) -> Tensor:
    """Return M_t q_t for every t, without forming M. Shapes are (batch, time, key or value size).

    With u_t = eta (v_t - M_{t-1} k_t), the write unrolls to M_t = sum_{s <= t} (1 - alpha)^(t - s) u_s k_s^T.
    Each u_t is then linear in the earlier ones, so one triangular solve finds them all.
    """
    time = torch.arange(keys.shape[1], device=keys.device)
    decay = torch.exp(torch.log1p(-alpha) * (time[:, None] - time).clamp(min=0)).tril()
    overlaps = (keys @ keys.mT) * (decay * eta / (1 - alpha))
    # The solve reads only what is below the diagonal, and takes the diagonal to be one.
    writes = torch.linalg.solve_triangular(overlaps, eta * values, upper=False, unitriangular=True)
    return ((queries @ keys.mT) * decay) @ writes


def sample_orthogonal_matrix(rows: int, columns: int, generator: torch.Generator) -> Tensor:
    """Return a random (rows, columns) matrix whose rows or columns, whichever are fewer, are orthonormal."""
    return nn.init.orthogonal_(torch.empty(rows, columns), generator=generator)


def _make_linear_layer(weight: Tensor) -> nn.Linear:
    # Modules start on the meta device, since torch's own initialisation draws from the global generator.
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    layer.weight = nn.Parameter(weight)
    return layer


@dataclass(frozen=True)
class HiddenLayer:
    """The hidden layer's width and initial scales. The field names are stored as keys in weights files."""

    hidden: int
    input_gain: float
    """The standard deviation of a unit's input, for elements of unit variance."""
    recurrent_gain: float = 0.0
    """The spectral radius of W_hh. With 0 there is no W_hh, and the layer is feedforward."""
    bias_sd: float = 0.0
    """The standard deviation of the initial biases."""


class Encoder(nn.Module):
    """The hidden layer h_t = tanh(W_ih c_t + W_hh h_{t-1} + b). FF-FW omits the W_hh term."""

    def __init__(self, size: int, layer: HiddenLayer, generator: torch.Generator) -> None:
        super().__init__()
        hidden = layer.hidden
        W_ih = (
            layer.input_gain
            * max(1, hidden / size) ** 0.5
            * sample_orthogonal_matrix(hidden, size, generator)
        )
        b = layer.bias_sd * torch.randn(hidden, 1, generator=generator)
        # A constant input carries b, because torch's fused RNN would otherwise have two biases.
        input_weights = torch.cat([W_ih, b], dim=1)
        self.core: nn.Module = _make_linear_layer(input_weights)
        if layer.recurrent_gain:
            W_hh = layer.recurrent_gain * sample_orthogonal_matrix(hidden, hidden, generator)
            self.core = nn.RNN(size + 1, hidden, bias=False, batch_first=True, device="meta")
            self.core.to_empty(device="cpu").load_state_dict(
                {"weight_ih_l0": input_weights, "weight_hh_l0": W_hh}
            )

    def forward(self, elements: Tensor) -> Tensor:
        """Return the hidden states (batch, time, hidden) for `elements` (batch, time, size)."""
        output = self.core(functional.pad(elements, (0, 1), value=1.0))
        return output[0] if isinstance(self.core, nn.RNN) else output.tanh()


class FastWeightNetwork(nn.Module):
    """RNN-FW if `layer` is recurrent, and FF-FW if it is not.

    Keys have the length `layer.hidden`, and values the length `size`. W_Q is initialised to W_K, and W_O to
    the inverse of W_V, so the untrained network already retrieves the values that it stored.
    """

    def __init__(self, size: int, layer: HiddenLayer, generator: torch.Generator) -> None:
        super().__init__()
        self.encoder = Encoder(size, layer, generator)
        self.W_K = nn.Parameter(sample_orthogonal_matrix(layer.hidden, layer.hidden, generator))
        self.W_Q = nn.Parameter(self.W_K.detach().clone())
        self.W_V = nn.Parameter(sample_orthogonal_matrix(size, size, generator))
        self.W_O = nn.Parameter(self.W_V.detach().T.contiguous())
        self.gate_logits = nn.Parameter(torch.tensor([3.0, -7.0]))  # of eta and alpha

    def forward(self, elements: Tensor) -> Tensor:
        """Return the prediction of the successor of each of `elements` (batch, time, size)."""
        hidden = self.encoder(elements)
        previous = functional.pad(hidden[:, :-1], (0, 0, 1, 0))
        keys = functional.normalize(previous @ self.W_K.T, dim=-1, eps=MIN_NORM)
        queries = functional.normalize(hidden @ self.W_Q.T, dim=-1, eps=MIN_NORM)
        eta, alpha = self.gate_logits.sigmoid()
        return apply_delta_rule(keys, elements @ self.W_V.T, queries, eta, alpha) @ self.W_O.T


def get_slow_weights(network: nn.Module) -> Arrays:
    """Return copies of the weights of `network` under the paper's names, for the classes in `rnn_fw.py`."""
    arrays = {name: tensor.cpu().numpy().copy() for name, tensor in network.state_dict().items()}
    core = {name.rpartition(".")[2]: array for name, array in arrays.items() if ".core." in name}
    input_weights = core["weight_ih_l0"] if "weight_ih_l0" in core else core["weight"]
    zero_recurrence = np.zeros((len(input_weights), len(input_weights)), np.float32)
    encoder = {
        "W_ih": input_weights[:, :-1],
        "W_hh": core.get("weight_hh_l0", zero_recurrence),
        "b": input_weights[:, -1],
    }
    if not isinstance(network, FastWeightNetwork):
        return encoder | {"W_O": arrays["1.weight"]}
    gates = network.gate_logits.detach().sigmoid().cpu().numpy()
    projections = {name: arrays[name] for name in ("W_K", "W_Q", "W_V", "W_O")}
    return encoder | projections | {"eta": gates[0, ...], "alpha": gates[1, ...]}


def make_plain_rnn(size: int, layer: HiddenLayer, generator: torch.Generator) -> nn.Module:
    """Return the control with no fast weights, which is a linear readout of the hidden state."""
    return nn.Sequential(Encoder(size, layer, generator), _make_linear_layer(torch.zeros(size, layer.hidden)))

"""Numba kernels for the modulated small CNN and its gradient. Each run is computed independently.

A layer's input is copied into a zero-padded buffer. The patch of an output position is then a few rows of
that buffer, so the convolution and its gradient are both sums of products, with no im2col copy.
"""

from typing import Any

import numpy as np
from numpy import float32, uint64

from agents.backbone.small_cnn import NORM_EPSILON, LayerShape, SmallCNN
from agents.kernels.ops import ForwardPass
from agents.kernels.simd import (
    LANES,
    broadcast,
    copy_aligned,
    kernel,
    load,
    load_broadcast,
    round_up_to_lanes,
    store,
)
from wcst_env.common.compiling import inline_kernel

_TILE_SIZE = 8
"""The number of output positions whose sums are accumulated in registers together."""
# `start` is the index of a layer's first unit. `forward` and `backward` are the offsets of its filters and of
# their transpose.
_LAYER_DTYPE = np.dtype(
    [(name, np.int64) for name in (*LayerShape._fields, "positions", "start", "forward", "backward")]
)
_PATCHES, _OUTPUTS = 0, 1


class NumbaNetwork:
    """The `KernelNetwork` for a CPU."""

    def __init__(self, backbone: SmallCNN) -> None:
        self._backbone = backbone
        shapes, kernels, scales, shifts = zip(*backbone.layers, strict=True)
        filters = [_pad_rows(layout) for weights in kernels for layout in _transpose_filters(weights)]
        filter_offsets = np.cumsum([0, *map(len, filters[:-1])]).reshape(-1, 2)
        layers = [
            (*shape, shape.side**2, units.start, *offset)
            for shape, units, offset in zip(shapes, backbone.unit_slices, filter_offsets, strict=True)
        ]
        max_positions = max(shape.side**2 for shape in shapes) + _TILE_SIZE
        self._tables = (
            np.array(layers, _LAYER_DTYPE),
            np.array([_compute_offsets(shape, max_positions) for shape in shapes]),
            copy_aligned(np.concatenate(filters)),
            copy_aligned(np.array([np.concatenate(scales), np.concatenate(shifts)])),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return NumbaNetwork, (self._backbone,)

    def compute_first_layer(self, images: np.ndarray) -> np.ndarray:
        """Return the first layer's features for (n, 64, 64, 3) uint8 `images`."""
        return _compute_first_layer(*self._tables, np.ascontiguousarray(images).reshape(len(images), -1))

    def forward(self, first: np.ndarray, modulation: np.ndarray, readout: np.ndarray) -> ForwardPass:
        """Compute the layers after `first` under `modulation`, and the logits."""
        return ForwardPass(*_compute_forward(*self._tables, first, modulation, readout))

    def backward(
        self, forward: ForwardPass, modulation: np.ndarray, readout: np.ndarray, out: np.ndarray
    ) -> None:
        """Write dlogit/dmodulation into `out` (n, units)."""
        _compute_backward(*self._tables, forward.features, forward.saved, modulation, readout, out)


def _transpose_filters(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `weights` as (row, column * input channel, output channel), and with the last axes swapped."""
    forward = weights.transpose(2, 3, 1, 0).reshape(weights.shape[2], -1, len(weights))
    return forward, forward.mT


def _pad_rows(array: np.ndarray) -> np.ndarray:
    return np.pad(array, [(0, 0), (0, 0), (0, round_up_to_lanes(array.shape[2]) - array.shape[2])]).ravel()


def _compute_offsets(shape: LayerShape, count: int) -> np.ndarray:
    """Return the offsets (2, `count`) of each position's input patch and of its output.

    The positions that pad the last tile have output offsets beyond the layer's last unit.
    """
    positions = np.arange(count)
    rows, columns = np.divmod(positions % shape.side**2, shape.side)
    patches = shape.stride * (rows * (shape.side_in + 2) + columns) * shape.channels_in
    return np.array([patches, positions * shape.channels])


@kernel
def _compute_first_layer(layers: Any, offsets: Any, filters: Any, norms: Any, images: Any) -> np.ndarray:
    layer = layers[0]
    first = np.empty((len(images), _count_units(layer)), float32)
    x = np.empty(images.shape[1], float32)
    saved = np.empty(_count_units(layer) + 1, float32)
    for run in range(len(images)):
        image = images[run]
        if run and _is_equal(image, images[run - 1]):  # runs with one seed see the same image
            _copy_values(first[run - 1], first[run])
            continue
        for i in range(len(x)):
            x[i] = image[i] * float32(1 / 127.5) - float32(1)
        _forward_layer(layer, offsets[0], filters, norms, x, saved, first[run])
    return first


@kernel
def _compute_forward(
    layers: Any, offsets: Any, filters: Any, norms: Any, first: Any, modulation: Any, readout: Any
) -> Any:
    """Return the fields of `ForwardPass`. `saved` has each layer's normalised units, then its 1 / sd."""
    run_count = max(len(first), len(modulation))
    unit_count = modulation.shape[1]
    features = np.empty((run_count, unit_count), float32)
    saved = np.empty((run_count, unit_count + len(layers)), float32)
    readout_input = np.empty((run_count, readout.shape[1]), float32)
    logits = np.empty(run_count, float32)
    x = np.empty(unit_count, float32)
    for run in range(run_count):
        _copy_values(first[run % len(first)], features[run])
        for index, layer in enumerate(layers):
            layer_features = features[run, layer.start :]
            gain = modulation[run % len(modulation), layer.start :]
            if index:
                _forward_layer(
                    layer,
                    offsets[index],
                    filters,
                    norms,
                    x,
                    saved[run, layer.start + index :],
                    layer_features,
                )
            for i in range(_count_units(layer)):
                x[i] = layer_features[i] * gain[i]
        weights = readout[run % len(readout)]
        last = x[: _count_units(layers[-1])]
        logit = float32(0)
        for i in range(len(last)):
            logit += last[i] * weights[i]
        logits[run] = logit + weights[-1]
        _copy_values(last, readout_input[run])
        readout_input[run, -1] = 1
    return features, readout_input, logits, saved


@kernel
def _compute_backward(
    layers: Any,
    offsets: Any,
    filters: Any,
    norms: Any,
    features: Any,
    saved: Any,
    modulation: Any,
    readout: Any,
    sensitivity: Any,
) -> None:
    """Backpropagate from the logit, and write dlogit/dmodulation into `sensitivity`."""
    gradient = np.empty(modulation.shape[1], float32)
    for run in range(len(modulation)):
        _copy_values(readout[run % len(readout), :-1], gradient)
        for index in range(len(layers) - 1, -1, -1):
            layer, start = layers[index], layers[index].start
            layer_features = features[run, start:]
            gain = modulation[run, start:]
            out = sensitivity[run, start:]
            for i in range(_count_units(layer)):
                out[i] = gradient[i] * layer_features[i]
            if index:
                for i in range(_count_units(layer)):
                    gradient[i] *= gain[i] * float32(layer_features[i] > 0)
                _backward_layer(layer, offsets[index], filters, norms, saved[run, start + index :], gradient)


@inline_kernel
def _forward_layer(layer: Any, offsets: Any, filters: Any, norms: Any, x: Any, saved: Any, out: Any) -> None:
    """Write ReLU(LayerNorm(convolution(`x`))) to `out`, and the normalised units and 1 / sd to `saved`."""
    unit_count, (padded_input, row_length), z = (
        _count_units(layer),
        _allocate_input(layer),
        _allocate_output(layer),
    )
    _copy_rows(layer, x, padded_input, True)
    source_layout = offsets[_PATCHES], layer.kernel, row_length, layer.kernel * layer.channels_in
    _add_products(
        layer.positions,
        padded_input,
        source_layout,
        filters[layer.forward :],
        z,
        offsets[_OUTPUTS],
        layer.channels,
    )
    mean, variance = float32(0), float32(0)
    for i in range(unit_count):
        mean += z[i]
    mean /= float32(unit_count)
    for i in range(unit_count):
        variance += (z[i] - mean) ** 2
    inverse_sd = saved[unit_count] = float32(1 / np.sqrt(variance / unit_count + NORM_EPSILON))
    scale, shift = norms[0, layer.start :], norms[1, layer.start :]
    for i in range(unit_count):
        saved[i] = normalised = (z[i] - mean) * inverse_sd
        out[i] = max(normalised * scale[i] + shift[i], float32(0))


@inline_kernel
def _backward_layer(layer: Any, offsets: Any, filters: Any, norms: Any, saved: Any, gradient: Any) -> None:
    """Replace `gradient` at the LayerNorm's output with the gradient at the layer's input."""
    unit_count, (padded_input, row_length), dz = (
        _count_units(layer),
        _allocate_input(layer),
        _allocate_output(layer),
    )
    scale = norms[0, layer.start :]
    mean = float32(0)
    projection = float32(0)
    for i in range(unit_count):
        dz[i] = scaled = gradient[i] * scale[i]
        mean += scaled
        projection += scaled * saved[i]
    mean = mean / float32(unit_count)
    projection = projection / float32(unit_count)
    inverse_sd = saved[unit_count]
    for i in range(unit_count):
        dz[i] = (dz[i] - mean - saved[i] * projection) * inverse_sd
    source_layout, width = (offsets[_OUTPUTS], 1, 0, layer.channels), layer.kernel * layer.channels_in
    for row in range(layer.kernel):
        weights = filters[layer.backward + row * layer.channels * round_up_to_lanes(width) :]
        _add_products(
            layer.positions,
            dz,
            source_layout,
            weights,
            padded_input[row * row_length :],
            offsets[_PATCHES],
            width,
        )
    _copy_rows(layer, gradient, padded_input, False)


@inline_kernel
def _add_products(
    positions: int,
    source: Any,
    source_layout: Any,
    weights: Any,
    target: Any,
    target_offsets: Any,
    width: int,
) -> None:
    """Accumulate a tiled matrix product into `target`, summing over `row` and `i`:

        target[target_offsets[p] + j] += source[offsets[p] + row * row_length + i] * weights[row, i, j]

    Full tiles and vectors are computed, so the arrays must have spare capacity after their last position.
    """
    offsets, rows, row_length, depth = source_layout
    for position in range(0, positions, _TILE_SIZE):
        tile_offsets = _load_tile_offsets(offsets, position)
        for j in range(0, width, LANES):
            a = b = c = d = e = f = g = h = broadcast(0.0)
            for row in range(rows):
                for i in range(depth):
                    w = load(weights, (row * depth + i) * round_up_to_lanes(width) + j)
                    k = row * row_length + i
                    a += load_broadcast(source, tile_offsets[0] + k) * w
                    b += load_broadcast(source, tile_offsets[1] + k) * w
                    c += load_broadcast(source, tile_offsets[2] + k) * w
                    d += load_broadcast(source, tile_offsets[3] + k) * w
                    e += load_broadcast(source, tile_offsets[4] + k) * w
                    f += load_broadcast(source, tile_offsets[5] + k) * w
                    g += load_broadcast(source, tile_offsets[6] + k) * w
                    h += load_broadcast(source, tile_offsets[7] + k) * w
            sums = a, b, c, d, e, f, g, h
            for n in range(_TILE_SIZE):
                store(
                    target,
                    target_offsets[position + n] + j,
                    load(target, target_offsets[position + n] + j) + sums[n],
                )


@inline_kernel
def _load_tile_offsets(positions: Any, first: int) -> Any:
    p, i = positions, first
    return p[i], p[i + 1], p[i + 2], p[i + 3], p[i + 4], p[i + 5], p[i + 6], p[i + 7]


@inline_kernel
def _count_units(layer: Any) -> int:
    return layer.positions * layer.channels


@inline_kernel
def _allocate_input(layer: Any) -> tuple[np.ndarray, int]:
    """Return a zeroed buffer for the padded input of `layer`, and its row length."""
    row_length = (layer.side_in + 2) * layer.channels_in
    return np.zeros((layer.side_in + 2) * row_length + LANES, float32), row_length


@inline_kernel
def _allocate_output(layer: Any) -> np.ndarray:
    return np.zeros((layer.positions + _TILE_SIZE) * layer.channels + LANES, float32)


@inline_kernel
def _copy_rows(layer: Any, unpadded: Any, padded_input: Any, into_padded: bool) -> None:
    """Copy `unpadded` into the interior of `padded_input` if `into_padded`, and otherwise the reverse."""
    row_length = layer.side_in * layer.channels_in
    for row in range(layer.side_in):
        start = ((row + 1) * (layer.side_in + 2) + 1) * layer.channels_in
        for i in range(row_length):
            if into_padded:
                padded_input[uint64(start + i)] = unpadded[uint64(row * row_length + i)]
            else:
                unpadded[uint64(row * row_length + i)] = padded_input[uint64(start + i)]


@inline_kernel
def _copy_values(source: Any, target: Any) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@inline_kernel
def _is_equal(left: Any, right: Any) -> bool:
    differences = np.uint8(0)
    for i in range(len(left)):
        differences = np.uint8(differences | (left[i] ^ right[i]))
    return differences == 0

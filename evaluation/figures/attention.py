"""Maps of where a context modulates the activity of a WiNN model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from agents.winn.model import WiNN
from evaluation.figures import style
from wcst_env.common.errors import InputError


def attention_maps(model: WiNN, contexts: Mapping[str, Any], images: Any) -> Figure:
    """Draw where each context changes the activity of each modulated layer.

    A map shows the absolute difference between the layer's activity after and before modulation, averaged
    over channels and images. The maps of a layer share one colour scale.

    Args:
        model: A model, such as `WiNN.pretrained()` or `WiNN.of(agent)`.
        contexts: A context for each row of the figure, by its title.
        images: (n, 64, 64, 3) uint8 images to average over. The first is shown for reference.
    """
    if not contexts:
        raise InputError("contexts is empty. Pass a dict that maps each row's title to a context.")
    if type(model).forward is not WiNN.forward:
        raise InputError(
            f"{type(model).__name__} overrides forward(), which activity() does not call. Override layers()."
        )
    with torch.no_grad():
        activities = [model.activity(images, torch.tensor(np.array(vector))) for vector in contexts.values()]
    layers = model.modulated_layers
    figure, axes = style.create_panels(len(contexts), 1 + len(layers), (1.7, 1.6))
    for column, layer in enumerate(layers, 1):
        changes = [activity[layer].activity - activity[layer].features for activity in activities]
        maps = [change.abs().mean((0, 1)).numpy(force=True) for change in changes]
        for panel, values in zip(axes[:, column], maps, strict=True):
            image = panel.imshow(np.atleast_2d(values), "magma", vmin=0, vmax=np.max(maps) or 1)
        axes[0, column].set_title(f"Layer {layer}", size=10)
        colour_bar = figure.colorbar(image, ax=axes[:, column], location="bottom", aspect=12, pad=0.02)
        colour_bar.ax.tick_params(labelsize=8)
    for panel, title in zip(axes[:, 0], contexts, strict=True):
        panel.imshow(torch.as_tensor(images[0]).numpy(force=True))
        panel.set_ylabel(style.escape_text(style.format_label(str(title), False)), size=10)
    for panel in axes.flat:
        panel.set(xticks=[], yticks=[])
        panel.spines[:].set_visible(False)
    figure.supxlabel("Mean absolute change of activity by the context", size=9)
    figure.set_figheight(figure.get_figheight() + 0.8)
    return figure

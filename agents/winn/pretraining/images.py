"""Training data for a backbone: (n, 64, 64, 3) uint8 images, with classes or with a teacher's features."""

from pathlib import Path

import numpy as np
import torch
import torchvision
from PIL import Image, ImageDraw
from torchvision import transforms
from tqdm.auto import tqdm

from agents.winn import backbones
from wcst_env.common.errors import InputError
from wcst_env.datasets.hdf5 import import_h5py
from wcst_env.factors import IMAGE_SHAPE

TEACHER = "resnet18"
_SIDE = IMAGE_SHAPE[0]


def draw_collages(count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `count` images of random ellipses, rectangles and polygons, with no content from 3D Shapes."""
    return np.stack([_draw_collage(rng) for _ in range(count)])


def _draw_collage(rng: np.random.Generator) -> np.ndarray:
    side = 2 * _SIDE  # supersampled, for antialiasing
    image = Image.new("RGB", (side, side), tuple(rng.integers(256, size=3)))
    drawing = ImageDraw.Draw(image)
    for size in np.sort(rng.uniform(0.08, 0.6, rng.integers(3, 10)))[::-1]:
        centre = rng.uniform(0, side, 2)
        radii = side * size * rng.uniform(0.4, 1, 2)
        fill, kind = tuple(rng.integers(256, size=3)), rng.integers(3)
        if kind == 0:
            corners = centre + radii * rng.uniform(-1, 1, (rng.integers(3, 7), 2))
            drawing.polygon(corners.ravel().tolist(), fill)
        else:
            (drawing.ellipse if kind == 1 else drawing.rectangle)(
                [*(centre - radii), *(centre + radii)], fill
            )
    return np.asarray(image.reduce(2))


def convert_to_input(images: torch.Tensor) -> torch.Tensor:
    """Convert (n, 64, 64, 3) uint8 `images` to (n, 3, 64, 64) floats in [-1, 1]."""
    return images.permute(0, 3, 1, 2) / 127.5 - 1


def load_teacher() -> torch.nn.Module:
    """Return ResNet-18's first stage, pooled to 8 x 8.

    With a later or coarser feature map, the backbone keeps too few edges to distinguish cubes from cylinders.
    """
    first_stage = list(backbones.imagenet_network(TEACHER).children())[:5]
    return torch.nn.Sequential(backbones.ImageNetInput(), *first_stage, torch.nn.AdaptiveAvgPool2d(8)).eval()


def compute_teacher_features(teacher: torch.nn.Module, images: np.ndarray, device: str) -> np.ndarray:
    """Return the output of `teacher` for `images`, with each feature standardised: (n, 4096)."""
    teacher.to(device)
    with torch.no_grad():
        batches = tqdm(
            torch.from_numpy(images).split(100), desc="Computing the teacher's features", leave=False
        )
        outputs = [teacher(convert_to_input(batch.to(device))).cpu() for batch in batches]
    features = torch.cat(outputs).flatten(1).numpy()
    return (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-6)


def read_miniecoset(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the training images and labels of miniecoset_64px.h5 (Thorat, Doerig and Kietzmann, 2023)."""
    h5py = import_h5py(path)
    try:
        with h5py.File(path, "r") as file:
            images, labels = file["train/data"][:], file["train/labels"][:]
    except (OSError, KeyError) as error:
        raise InputError(
            f"{path} is not a complete MiniEcoset file ({error}). Get miniecoset_64px.h5 from osf.io/msna2."
        ) from error
    if images.shape[1:] != IMAGE_SHAPE:
        raise InputError(f"{path} has images of shape {images.shape[1:]}. Use the 64-pixel MiniEcoset.")
    return images.astype(np.uint8, copy=False), labels.ravel().astype(np.int64)


def read_image_directory(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the images and labels in `path`, which has one subdirectory for each class."""
    crop = transforms.Compose([transforms.Resize(_SIDE), transforms.CenterCrop(_SIDE)])
    try:
        dataset = torchvision.datasets.ImageFolder(path, crop)
        images = [np.asarray(dataset[i][0]) for i in tqdm(range(len(dataset)), desc="Reading", leave=False)]
    except OSError as error:
        raise InputError(
            f"Cannot read {path} ({error}). It must have a subdirectory of images for each class."
        ) from error
    return np.stack(images), np.array(dataset.targets)

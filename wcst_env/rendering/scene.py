"""A ray caster for the 3D Shapes room. Its constants were fitted to images of the data set.

Points and directions are (3, rays) arrays, with z up.
"""

from dataclasses import dataclass

import numpy as np

SAMPLES_PER_AXIS = 192
FLOOR, WALL, OBJECT, SKY = range(4)
CUBE, CYLINDER, SPHERE, CAPSULE = range(4)
SKY_COLOUR = np.array([153, 226, 249]) / 255

_ROOM_HALF_WIDTH, _WALL_HEIGHT = 3.5, 2.0
_CAMERA_DISTANCE, _CAMERA_HEIGHT, _FIELD_OF_VIEW = 2.5, 0.75, 50.0
_LIGHT = np.array([[-1.182], [0.371], [6.526]])
_LIGHT_TARGET = np.array([[-1.486], [0.469], [0.0]])
_SPOT_EXPONENT, _SHEEN, _SHEEN_WIDTH = 7.3, 0.152, 0.067
# The strengths of ambient light, headlight and spot light on the floor, the wall, the object and the sky.
_STRENGTHS = np.array([[0.340, 0, 0.957], [0.344, 0.592, 0.746], [0.346, 0.602, 0.964], [1, 0, 0]])
_UP = np.array([[0.0], [0.0], [1.0]])

_Interval = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Shading:
    """The lighting of each sample. A material's channel appears as clip(material * gain + white, 0, 1)."""

    surface: np.ndarray
    gain: np.ndarray
    white: np.ndarray


@dataclass(frozen=True)
class Solid:
    """The object, resting on the floor at the origin. `shape` is CUBE, CYLINDER, SPHERE or CAPSULE."""

    shape: int
    scale: float

    @property
    def radius(self) -> float:
        """Half of the object's width."""
        return self.scale * (0.35, 0.375, 0.425, 0.325)[self.shape]

    def intersect_rays(self, origin: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """Return the distance from `origin` to the object along each unit `direction`, or infinity."""
        radius = self.radius
        origin = origin - radius * _UP
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.shape == CUBE:
                return _find_entry(
                    *(_intersect_slab(origin[axis], direction[axis], radius) for axis in range(3))
                )
            if self.shape == SPHERE:
                return _find_entry(_intersect_ball(origin, direction, radius))
            tube = _intersect_ball(origin[:2], direction[:2], radius)
            if self.shape == CYLINDER:
                return _find_entry(tube, _intersect_slab(origin[2], direction[2], radius))
            body = _find_entry(tube, _intersect_slab(origin[2] - radius, direction[2], radius))
            caps = [
                _find_entry(_intersect_ball(origin - height * _UP, direction, radius))
                for height in (0, 2 * radius)
            ]
            return np.min([body, *caps], axis=0)

    def compute_normals(self, points: np.ndarray) -> np.ndarray:
        """Return the unit normal at each of `points`, which lie on the object's surface."""
        radius = self.radius
        offset = points - radius * _UP
        if self.shape == CUBE:
            return np.sign(offset) * (np.arange(3)[:, None] == np.abs(offset).argmax(axis=0))
        if self.shape == CYLINDER:
            return np.where(offset[2] > np.hypot(*offset[:2]), _UP, offset * (1 - _UP) / radius)
        axis_length = 2 * radius if self.shape == CAPSULE else 0
        return (offset - np.clip(offset[2], 0, axis_length) * _UP) / radius


def _intersect_slab(origin: np.ndarray, direction: np.ndarray, half_width: float) -> _Interval:
    """Return the distances at which each ray enters and exits [-half_width, half_width] on one axis."""
    lower, upper = (-half_width - origin) / direction, (half_width - origin) / direction
    return np.minimum(lower, upper), np.maximum(lower, upper)


def _intersect_ball(origin: np.ndarray, direction: np.ndarray, radius: float) -> _Interval:
    """Return the distances at which each ray enters and exits a centred sphere, or a circle in 2D."""
    a, b = _compute_dot(direction, direction), _compute_dot(origin, direction)
    root = np.sqrt(b * b - a * (_compute_dot(origin, origin) - radius**2))
    return (-b - root) / a, (-b + root) / a


def _find_entry(*intervals: _Interval) -> np.ndarray:
    """Return the distance at which each ray is first inside all `intervals`: infinity if it never is."""
    entries, exits = zip(*intervals, strict=True)
    last_entry, first_exit = np.max(entries, axis=0), np.min(exits, axis=0)
    return np.where((last_entry <= first_exit) & (first_exit > 0), last_entry, np.inf)


def _compute_dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return (left * right).sum(axis=0)


def _normalise_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(_compute_dot(vectors, vectors))


class View:
    """The empty room, seen from a camera at `orientation` degrees."""

    def __init__(self, orientation: float) -> None:
        sin, cos = np.sin(np.radians(orientation)), np.cos(np.radians(orientation))
        self._camera = np.array([[_CAMERA_DISTANCE * sin], [-_CAMERA_DISTANCE * cos], [_CAMERA_HEIGHT]])
        self._forward, right = np.array([[-sin], [cos], [0]]), np.array([[cos], [sin], [0]])
        centres = (2 * (np.arange(SAMPLES_PER_AXIS) + 0.5) / SAMPLES_PER_AXIS - 1) * np.tan(
            np.radians(_FIELD_OF_VIEW / 2)
        )
        horizontal, vertical = (grid.ravel() for grid in np.meshgrid(centres, centres))
        self._rays = rays = _normalise_vectors(self._forward + horizontal * right - vertical * _UP)

        to_walls = (_ROOM_HALF_WIDTH * np.sign(rays[:2]) - self._camera[:2]) / rays[:2]
        distances = np.vstack([to_walls, np.where(rays[2] < 0, -_CAMERA_HEIGHT / rays[2], np.inf)])
        axis = distances.argmin(axis=0)
        self._points = self._camera + distances.min(axis=0) * rays
        self._normals = -np.sign(rays) * (np.arange(3)[:, None] == axis)
        self._surface = np.select([axis == 2, self._points[2] < _WALL_HEIGHT], [FLOOR, WALL], SKY)
        self._gain = self._compute_lighting(self._surface, self._points, self._normals, lit=1.0)[0]
        self._floor = np.flatnonzero(self._surface == FLOOR)
        self._to_light = _normalise_vectors(_LIGHT - self._points[:, self._floor])

    def shade_solid(self, solid: Solid) -> Shading:
        """Return the shading of the room with `solid` and its shadow, as (192, 192) arrays."""
        surface, gain, white = self._surface.copy(), self._gain.copy(), np.zeros_like(self._gain)
        shadow = self._floor[np.isfinite(solid.intersect_rays(self._points[:, self._floor], self._to_light))]
        gain[shadow] = self._compute_lighting(
            surface[shadow], self._points[:, shadow], self._normals[:, shadow], 0.0
        )[0]

        distance = solid.intersect_rays(self._camera, self._rays)
        hit = np.flatnonzero(np.isfinite(distance))
        points = self._camera + distance[hit] * self._rays[:, hit]
        surface[hit] = OBJECT
        gain[hit], white[hit] = self._compute_lighting(
            surface[hit], points, solid.compute_normals(points), lit=1.0
        )
        return Shading(
            *(values.reshape(SAMPLES_PER_AXIS, SAMPLES_PER_AXIS) for values in (surface, gain, white))
        )

    def _compute_lighting(
        self, surface: np.ndarray, points: np.ndarray, normals: np.ndarray, lit: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the `gain` and `white` of `Shading` at `points`. `lit` is 0 in a shadow, and otherwise 1."""
        to_light = _normalise_vectors(_LIGHT - points)
        spot = (
            np.maximum(0, _compute_dot(to_light, _normalise_vectors(_LIGHT - _LIGHT_TARGET)))
            ** _SPOT_EXPONENT
        )
        cosine = _compute_dot(normals, to_light)
        ambient, headlight, diffuse = _STRENGTHS[surface].T
        gain = ambient + headlight * np.maximum(0, -_compute_dot(normals, self._forward))
        gain += diffuse * np.maximum(0, cosine) * spot * lit
        return gain, _SHEEN * spot * np.clip(cosine / _SHEEN_WIDTH + 0.5, 0, 1)

"""What the rasterizer needs to know of spheres, triangles and lines.

A vertex is a 3 x 3 matrix, whose rows are its position and its normal in view space, and its colour. Each
kind of primitive has these functions:

    set_up    from its vertices and its size: its box in pixels, its nearest depth, and a record for the rest
    rows      narrows the box's heights for a few columns
    depth     the depth of its surface at a position in the picture, or where it has none NaN or less than 0
    surface   the position, the normal and the colour there, in the form of a vertex
"""

from labkit.base.scalars import f32, f64
from labkit.gui import geometry
from labkit.lang.api.compound import Matrix, Vector
from labkit.lang.api.math import clamp, mix
from labkit.lang.functions.func import Func, data_oriented
from labkit.lang.kernels.annotations import Template
from labkit.lang.values.functions import cast, select, sqrt

_MISSED = -1.0
_ROUNDING = 1e-6  # A bound on f32's error in a plane's position, over the position.


@data_oriented
class Spheres:
    """Each pixel's ray is intersected with the sphere. The record has the centre and the radius."""

    record_shape = (1, 4)

    @Func
    def set_up(self, corners: Template, radius, lens, res):
        centre = corners[0][0, :]
        xy, distance = centre.xy, -centre.z
        w, shrink = lens.w(distance), lens.perspective * radius**2
        spread = radius * sqrt(lens.perspective * xy**2 + w**2 - shrink)
        low, high = (xy * w - spread) / (w**2 - shrink), (xy * w + spread) / (w**2 - shrink)
        if distance - radius < lens.near:
            # It may have no outline, so take that of the cube around it, cut at the near plane.
            front, back = lens.w(lens.near), lens.w(distance + radius)
            low = min((xy - radius) / front, (xy - radius) / back)
            high = max((xy + radius) / front, (xy + radius) / back)
        low, high = lens.centre + lens.scale * low, lens.centre + lens.scale * high
        # Of a sphere around the camera, only the far side is in view, and far sides are not drawn.
        is_outside = lens.perspective * (centre.norm_sqr() - radius**2) >= 0
        is_seen = (radius > 0) & (distance > lens.near - lens.perspective * radius) & is_outside
        nearest = select(is_seen, lens.depth(max(distance - radius, lens.near)), _MISSED)
        return min(low, high), max(low, high), nearest, Matrix([[*centre, radius]])

    @Func
    def rows(self, record, left, right, low, high):
        return low, high

    @Func
    def _hit(self, record, lens, pixel):
        """The ray, and where it enters the sphere: so many `parts` of a `whole` behind the centre, or NaN."""
        ray = lens.ray(pixel)
        # Starting level with the centre keeps the digits of a small, distant sphere.
        aside = ray * lens.w(-record[0, 2]) - record[0, :2]
        slant = ray * lens.perspective
        whole, half = 1 + slant.norm_sqr(), aside.dot(slant)
        return ray, -half - sqrt(half**2 - whole * (aside.norm_sqr() - record[0, 3] ** 2)), whole

    @Func
    def depth(self, record, lens, pixel):
        _, parts, whole = self._hit(record, lens, pixel)
        distance = parts - record[0, 2] * whole
        w = lens.perspective * distance + (1 - lens.perspective) * whole
        return (lens.depth_slope * distance + lens.depth_offset * whole) / w

    @Func
    def surface(self, record, corners: Template, lens, pixel):
        ray, parts, whole = self._hit(record, lens, pixel)
        behind = min(parts / whole, record[0, 3])
        distance = behind - record[0, 2]
        xy = ray * lens.w(distance)
        normal = Vector([*(xy - record[0, :2]), -behind])
        return Matrix.rows([Vector([*xy, -distance]), normal, corners[0][2, :]])


@data_oriented
class Triangles:
    """The record has the planes of the three weights, and that of the depth."""

    record_shape = (4, 3)

    @Func
    def set_up(self, corners: Template, size, lens, res):
        points = [cast(corner[0, :], f64) for corner in corners]
        a, b, c = [lens.homogeneous(point) for point in points]
        planes = geometry.barycentric_planes(a, b, c)
        distances = -Vector([point.z for point in points])
        depth_plane = (lens.depth_slope * distances + lens.depth_offset) @ planes
        planes = geometry.widened(planes, _ROUNDING * res.max())
        seen = [cast(each.xy * (1 / each.z), f32) for each in (a, b, c)]
        low, high = min(*seen), max(*seen)
        if distances.min() < lens.near:  # The test of each sample's depth cuts it at the near plane.
            low, high = Vector([0.0, 0.0]), cast(res, f32)
        closest = max(cast(distances.min(), f32), lens.near)
        nearest = select(distances.max() >= lens.near, lens.depth(closest), _MISSED)
        record = Matrix.rows([planes[0, :], planes[1, :], planes[2, :], depth_plane])
        return low, high, nearest, cast(record, f32)

    @Func
    def rows(self, record, left, right, low, high):
        return geometry.rows_inside(record[:3, :], left, right, low, high)

    @Func
    def depth(self, record, lens, pixel):
        values = _at(record, pixel)
        return select((values[:3] >= 0).all(), values[3], _MISSED)

    @Func
    def surface(self, record, corners: Template, lens, pixel):
        weights = max(_at(record, pixel)[:3], 1e-30)
        weights *= 1 / weights.sum()
        return corners[0] * weights[0] + corners[1] * weights[1] + corners[2] * weights[2]


@data_oriented
class Lines:
    """Lines with round ends, whose size is their radius in pixels.

    The record has the `segment_planes`; then the radius and the depths of the ends; and for each end, after
    clipping, 1 / w and its place along the whole line over w.
    """

    record_shape = (6, 3)

    @Func
    def set_up(self, corners: Template, radius, lens, res):
        a, b = [cast(corner[0, :], f64) for corner in corners]
        cut = (lens.near + a.z) / (a.z - b.z)
        places = [select(-a.z < lens.near, cut, 0), select(-b.z < lens.near, cut, 1)]
        points = [mix(a, b, place) for place in places]
        ends = [lens.homogeneous(point) for point in points]
        begin, end = [each.xy / each.z for each in ends]
        planes = geometry.segment_planes(begin, end)
        # A line is as thick as it is wide, and a little more, so that it shows on a surface that it lies in.
        lift = (radius + 3) / abs(lens.scale.y)
        depths = [lens.depth(max(-points[at].z - lift * ends[at].z, lens.near)) for at in range(2)]
        rest = [[radius, *depths], *[[1 / ends[at].z, places[at] / ends[at].z, 0] for at in range(2)]]
        record = cast(Matrix.rows([*[planes[row, :] for row in range(3)], *map(Vector, rest)]), f32)
        record[4, 2] = cast(1 / max((end - begin).norm(), 1e-9), f32)
        is_seen = (radius > 0) & (max(-a.z, -b.z) >= lens.near)
        nearest = select(is_seen, cast(max(*depths), f32), _MISSED)
        return cast(min(begin, end) - radius, f32), cast(max(begin, end) + radius, f32), nearest, record

    @Func
    def rows(self, record, left, right, low, high):
        return geometry.rows_inside(geometry.band(record, record[3, 0]), left, right, low, high)

    @Func
    def _along(self, record, pixel):
        return clamp(-_at(record, pixel)[1] * record[4, 2], 0, 1)

    @Func
    def depth(self, record, lens, pixel):
        is_inside = geometry.squared_distance(_at(record, pixel)) <= record[3, 0] ** 2
        return select(is_inside, mix(record[3, 1], record[3, 2], self._along(record, pixel)), _MISSED)

    @Func
    def surface(self, record, corners: Template, lens, pixel):
        over_w = mix(record[4, :2], record[5, :2], self._along(record, pixel))
        return mix(corners[0], corners[1], over_w[1] / over_w[0])


@Func
def _at(planes, pixel):
    return planes[:, 0] * pixel.x + (planes[:, 1] * pixel.y + planes[:, 2])


SPHERES, TRIANGLES, LINES = Spheres(), Triangles(), Lines()

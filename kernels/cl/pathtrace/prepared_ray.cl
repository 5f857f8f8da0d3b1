// The values that the box and triangle tests precompute for a ray.

// Boxes are widened by this much, relatively, so that rounding never lets a ray slip past one.
#define BOX_SLACK 1e-6f

// One over each coordinate of a direction. It is finite even for a ray along an axis.
INLINE vfloat3 reciprocal_of(vfloat3 direction) {
    vfloat3 size = abs3(direction);
    vfloat least = largest3(size) * 1e-12f;
    return vec3(flip1(1.0f / max1(size.x, least), direction.x),
                flip1(1.0f / max1(size.y, least), direction.y),
                flip1(1.0f / max1(size.z, least), direction.z));
}

// Coordinate 0, 1 or 2. Bit tricks take the place of branches, which would be mispredicted half of the time.
INLINE vfloat coordinate(vfloat3 a, vuint axis) {
    vuint is_y = 0u - (axis & 1u), is_z = 0u - (axis >> 1), x = as_uint(a.x);
    return as_float(x ^ ((x ^ as_uint(a.y)) & is_y) ^ ((x ^ as_uint(a.z)) & is_z));
}

// The watertight triangle test of Woop, Benthin and Wald works in a frame whose third axis is the ray's
// longest, and which is sheared so that the ray runs along that axis. Two triangles compute their shared edge
// from the same two products, and zero counts as inside for both, so no ray passes between them.
typedef struct {
    vuint axis[3];
    vfloat origin[3], shear[3];
} RayFrame;

INLINE void prepare_frame(RayFrame *frame, Ray ray, vfloat3 reciprocal) {
    vfloat3 size = abs3(ray.direction);
    // The sign bit of a difference says which is the greater.
    vuint z_longest = as_uint(max1(size.x, size.y) - size.z) >> 31;
    vuint y_longest = as_uint(size.x - size.y) >> 31 & ~z_longest;
    vuint kz = z_longest << 1 | y_longest, kx = y_longest << 1 | (1u ^ y_longest ^ z_longest),
          ky = 3u - kx - kz;
    vfloat scale = coordinate(reciprocal, kz);
    frame->axis[0] = kx, frame->axis[1] = ky, frame->axis[2] = kz;
    frame->origin[0] = coordinate(ray.origin, kx);
    frame->origin[1] = coordinate(ray.origin, ky);
    frame->origin[2] = coordinate(ray.origin, kz);
    frame->shear[0] = -coordinate(ray.direction, kx) * scale;
    frame->shear[1] = -coordinate(ray.direction, ky) * scale;
    frame->shear[2] = scale;
}

#ifdef STAGED
typedef struct {
    vfloat3 origin, reciprocal;
    RayFrame frame;
} PreparedRay;

INLINE void prepare_ray(PreparedRay *prepared, Ray ray) {
    prepared->origin = ray.origin;
    prepared->reciprocal = reciprocal_of(ray.direction);
    prepare_frame(&prepared->frame, ray, prepared->reciprocal);
}
#else
typedef struct {
    vfloat enter_scale[3], enter_offset[3], leave_scale[3], leave_offset[3];
    vuint enter_row[3];
    RayFrame frame;
} PreparedRay;

INLINE void prepare_axis(PreparedRay *ray, uint k, vfloat origin, vfloat inverse) {
    vfloat offset = -origin * inverse, slack = abs1(offset) * BOX_SLACK;
    ray->enter_scale[k] = inverse * (1.0f - BOX_SLACK);
    ray->leave_scale[k] = inverse * (1.0f + BOX_SLACK);
    ray->enter_offset[k] = offset * (1.0f - BOX_SLACK) - slack;
    ray->leave_offset[k] = offset * (1.0f + BOX_SLACK) + slack;
    ray->enter_row[k] = 2 * k + (as_uint(inverse) >> 31);
}

INLINE void prepare_ray(PreparedRay *prepared, Ray ray) {
    vfloat3 reciprocal = reciprocal_of(ray.direction);
    prepare_axis(prepared, 0, ray.origin.x, reciprocal.x);
    prepare_axis(prepared, 1, ray.origin.y, reciprocal.y);
    prepare_axis(prepared, 2, ray.origin.z, reciprocal.z);
    prepare_frame(&prepared->frame, ray, reciprocal);
}
#endif

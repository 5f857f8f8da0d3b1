//! Directional albedo tables: how much light each lobe of `cl/pathtrace/bsdf.cl` scatters. The
//! kernel uses them to share energy between layers and to choose a lobe.

use std::f32::consts::{PI, TAU};
use std::sync::LazyLock;

use glam::Vec3;
use idlegrid_kernels::pathtrace::{MIN_SHEEN_ROUGHNESS, TABLE_SIDE, Table};

/// The size and the generator of the Fibonacci lattice that integrates the lobes, with an error of
/// about a thousandth.
const POINTS: u32 = 377;
const STEP: u32 = 233;

/// The tables that every scene has: the GGX specular lobe's, then the sheen's.
pub static COMMON: LazyLock<[Table; 2]> = LazyLock::new(|| [tabulate(gloss), tabulate(sheen)]);

/// The table of a rough dielectric. Each entry holds the albedo from outside and from inside.
pub fn glass(ior: f32, specular: f32) -> Table {
    tabulate(|view, roughness, point| {
        [ior, 1.0 / ior].map(|eta| glass_share(view, roughness * roughness, point, eta, specular))
    })
}

/// A sample point: a number from 0 to 1, and the cosine and sine of an azimuth.
type Point = [f32; 3];

/// Averages `share` over the sample points, for each roughness and view angle of a table.
fn tabulate(share: impl Fn(Vec3, f32, Point) -> [f32; 2]) -> Table {
    let point = |n: u32| {
        let (sine, cosine) = (TAU * ((n * STEP % POINTS) as f32 + 0.5) / POINTS as f32).sin_cos();
        [(n as f32 + 0.5) / POINTS as f32, cosine, sine]
    };
    let points: Vec<Point> = (0..POINTS).map(point).collect();
    let at = |index: usize| index as f32 / (TABLE_SIDE - 1) as f32;
    std::array::from_fn(|row| {
        std::array::from_fn(|column| {
            let cosine = at(column).powi(2).max(1e-4);
            let view = Vec3::new((1.0 - cosine * cosine).sqrt(), 0.0, cosine);
            let shares = points.iter().map(|&point| share(view, at(row).max(0.02), point));
            shares
                .fold([0.0; 2], |sum, share| [sum[0] + share[0], sum[1] + share[1]])
                .map(|sum| sum / POINTS as f32)
        })
    })
}

/// Samples a GGX microfacet normal, as the kernel's function of the same name does.
fn sample_visible_normal(view: Vec3, alpha: f32, [u, cosine, sine]: Point) -> Vec3 {
    let squeeze = Vec3::new(alpha, alpha, 1.0);
    let stretched = (view * squeeze).normalize();
    let height = 1.0 - u * (1.0 + stretched.z);
    let radius = (1.0 - height * height).max(0.0).sqrt();
    ((stretched + Vec3::new(radius * cosine, radius * sine, height)) * squeeze).normalize()
}

/// Smith's G2 / G1: the fraction of the visible microfacets that are also lit from this cosine.
fn unshadowed(view: Vec3, alpha: f32, cosine: f32) -> f32 {
    let root = |cosine: f32| (alpha * alpha + (1.0 - alpha * alpha) * cosine * cosine).sqrt();
    let cosine = cosine.max(0.0);
    cosine * (view.z + root(view.z)) / (cosine * root(view.z) + view.z * root(cosine))
}

/// One sample of the specular albedo, as the weights of F0 and of F90 in Schlick's approximation.
fn gloss(view: Vec3, roughness: f32, point: Point) -> [f32; 2] {
    let alpha = roughness * roughness;
    let half_vector = sample_visible_normal(view, alpha, point);
    let kept = unshadowed(view, alpha, -view.reflect(half_vector).z);
    let schlick = (1.0 - view.dot(half_vector)).powi(5);
    [kept * (1.0 - schlick), kept * schlick]
}

fn sheen(view: Vec3, roughness: f32, [u, cosine, sine]: Point) -> [f32; 2] {
    let exponent = roughness.max(MIN_SHEEN_ROUGHNESS).powi(-2);
    // The lobe is concentrated near the horizon, so the sample points are warped towards it.
    let height = u * u;
    let solid_angle = 4.0 * PI * u;
    let radius = (1.0 - height * height).sqrt();
    let half_vector = (view + Vec3::new(radius * cosine, radius * sine, height)).normalize();
    let fibres = (2.0 + exponent) / TAU
        * (1.0 - half_vector.z * half_vector.z).max(0.0).powf(exponent / 2.0);
    [fibres * height / (4.0 * (height + view.z - height * view.z)) * solid_angle, 0.0]
}

/// One sample of the light that a rough dielectric reflects or refracts.
fn glass_share(view: Vec3, alpha: f32, point: Point, eta: f32, specular: f32) -> f32 {
    let half_vector = sample_visible_normal(view, alpha, point);
    let facing = view.dot(half_vector);
    let reflected = unshadowed(view, alpha, -view.reflect(half_vector).z);
    let squared = eta * eta - 1.0 + facing * facing;
    if squared <= 0.0 {
        return reflected;
    }
    let inner = squared.sqrt();
    let amplitude = |outer: f32| (outer - inner) / (outer + inner);
    let share =
        specular * (amplitude(facing).powi(2) + amplitude(eta * eta * facing).powi(2)) / 2.0;
    let refracted = (half_vector * (facing - inner) - view) / eta;
    share * reflected + (1.0 - share) * unshadowed(view, alpha, -refracted.z)
}

//! Materials against answers that are known exactly.

use std::f64::consts::PI;

use idlegrid_render::glb_writer::Shape;
use serde_json::{Value, json};

use crate::support::{BLACK, WHITE};
use crate::test_scene::{
    TestScene, assert_near, extension, glass, lambertian, merged, sheet, surface, unlit,
    white_materials,
};

fn glowing(radiance: f32) -> Value {
    let strength = extension("emissive_strength", json!({"emissiveStrength": radiance}));
    merged(
        merged(lambertian(BLACK), strength),
        json!({"emissiveFactor": WHITE, "doubleSided": true}),
    )
}

/// Adds a camera with a narrow view of the origin, from so many degrees off the vertical.
fn look_down(scene: &mut TestScene, degrees: f32) {
    let (sine, cosine) = degrees.to_radians().sin_cos();
    scene.glb.camera([0.0, 3.0 * cosine, 3.0 * sine], [0.0; 3], 0.002);
}

/// A white object under uniform light is invisible. Emissive walls test light sampling, and a
/// uniform panorama tests BSDF sampling alone.
#[test]
fn every_white_material_vanishes_in_a_furnace_from_every_angle() {
    for roughness in [0.0, 0.2, 0.5, 1.0] {
        for (name, material) in white_materials(roughness) {
            for (degrees, has_walls) in [(0.0, true), (50.0, false), (70.0, true), (85.0, false)] {
                let mut scene =
                    if has_walls { TestScene::default() } else { TestScene::lit_evenly(1.0) };
                if has_walls {
                    scene.add(&Shape::cube(), glowing(1.0), json!({"scale": [5, 5, 5]}));
                }
                scene.add(&Shape::cube(), material.clone(), json!({"translation": [0, -1, 0]}));
                look_down(&mut scene, degrees);
                let what = format!("{name}, roughness {roughness}, at {degrees} degrees");
                // Paths wander long inside a solid, and are noisy.
                let samples = if name.ends_with("solid") { 2048 } else { 256 };
                assert_near(
                    &what,
                    scene.render(json!({"samples": samples})).mean(),
                    [1.0; 3],
                    0.02,
                );
            }
        }
    }
}

#[test]
fn smooth_normals_gain_no_light_and_lose_little() {
    for (name, material) in white_materials(0.3) {
        let mut scene = TestScene::lit_evenly(1.0);
        scene.add(&Shape::sphere(12), material, json!({}));
        scene.face_card();
        assert_near(name, scene.render(json!({"samples": 256})).mean(), [0.99; 3], 0.015);
    }
}

#[test]
fn polished_surfaces_reflect_what_gltf_says() {
    let black = |name, fields| merged(surface(BLACK, 0.0, 0.0), extension(name, fields));
    let schlick = |head_on: f64, degrees: f64| {
        head_on + (1.0 - head_on) * (1.0 - degrees.to_radians().cos()).powi(5)
    };
    let gold = [1.0, 0.7, 0.3];
    let coated = merged(lambertian(BLACK), extension("clearcoat", json!({"clearcoatFactor": 0.5})));
    let tinted = json!({"specularFactor": 0.5, "specularColorFactor": [1, 0.5, 10]});
    for (name, material, degrees, expected) in [
        ("plastic", surface(BLACK, 0.0, 0.0), 0.0, [0.04; 3]),
        ("plastic, aslant", surface(BLACK, 0.0, 0.0), 75.0, [schlick(0.04, 75.0); 3]),
        ("dense", black("ior", json!({"ior": 2})), 0.0, [1.0 / 9.0; 3]),
        ("tinted", black("specular", tinted), 0.0, [0.02, 0.01, 0.2]),
        ("gold", surface(gold, 1.0, 0.0), 70.0, gold.map(|f| schlick(f.into(), 70.0))),
        ("coated", coated, 60.0, [0.5 * schlick(0.04, 60.0); 3]),
    ] {
        let mut scene = TestScene::lit_evenly(1.0);
        scene.add(&Shape::square(), material, json!({}));
        look_down(&mut scene, degrees);
        assert_near(name, scene.render(json!({})).mean(), expected, 0.002);
    }
}

/// Compares with the formulas of glTF's appendix B, plus the 1 % of multiple scattering that they
/// leave out.
#[test]
fn a_highlight_has_the_shape_of_ggx() {
    let squared = 0.3f64.powi(4);
    for degrees in [0.0, 10.0, 40.0f32] {
        let mut scene = TestScene::default();
        scene.add(&Shape::square(), surface(WHITE, 1.0, 0.3), json!({}));
        scene.add_sun([0.0, 1.0, 0.0], 1.0);
        look_down(&mut scene, degrees);
        let angle = f64::from(degrees).to_radians();
        let facets = squared / (PI * ((angle / 2.0).cos().powi(2) * (squared - 1.0) + 1.0).powi(2));
        let visible =
            0.5 / (angle.cos() + (squared + (1.0 - squared) * angle.cos().powi(2)).sqrt());
        let expected = 1.01 * facets * visible;
        assert_near("highlight", scene.render(json!({})).mean(), [expected; 3], 0.01 * expected);
    }
}

#[test]
fn a_solid_absorbs_by_the_distance_through_it() {
    let colour = [0.9, 0.5, 0.1];
    let volume =
        extension("volume", json!({"attenuationColor": colour, "attenuationDistance": 0.5}));
    let dull =
        merged(merged(glass(0.0), volume), extension("specular", json!({"specularFactor": 0})));
    let mut scene = TestScene::lit_evenly(1.0);
    scene.add(&Shape::cube(), dull, json!({"scale": [9, 0.5, 9]}));
    look_down(&mut scene, 0.0);
    assert_near("slab", scene.render(json!({})).mean(), colour.map(|c| c * c), 0.002);
}

#[test]
fn glass_bends_light_by_snells_law_and_a_sheet_does_not() {
    let inside = (0.5f64.sqrt() / 1.5).asin();
    // The reflectances at 45 degrees are Fresnel's for the glass, and Schlick's approximation for
    // the sheet.
    for (material, shift, reflected) in
        [(glass(0.0), inside.tan(), 0.0502), (sheet(WHITE, 0.0), 1.0, 0.0421)]
    {
        let mut scene = TestScene::lit_evenly(0.0);
        scene.add(
            &Shape::cube(),
            merged(material, json!({"doubleSided": true})),
            json!({"translation": [0, -0.5, 0], "scale": [9, 0.5, 9]}),
        );
        let target = json!({"translation": [0, -2, -1.0 - shift], "scale": [0.1, 1, 0.1]});
        scene.add(&Shape::square(), unlit(WHITE), target);
        look_down(&mut scene, 45.0);
        let expected = f64::powi(1.0 - reflected, 2);
        assert_near("target", scene.render(json!({"samples": 256})).mean(), [expected; 3], 0.005);
    }
}

#[test]
fn lamps_shine_through_windows_and_veils() {
    let alpha_material = |mode: &str, alpha: f64| {
        let colour = json!({"baseColorFactor": [0, 0, 0, alpha]});
        merged(lambertian(BLACK), json!({"alphaMode": mode, "pbrMetallicRoughness": colour}))
    };
    for (name, material, share) in [
        ("window", sheet([1.0, 0.5, 0.0], 0.0), [0.96, 0.48, 0.0]),
        ("blend", alpha_material("BLEND", 0.25), [0.75; 3]),
        ("mask, below", alpha_material("MASK", 0.4), [1.0; 3]),
        ("mask, above", alpha_material("MASK", 0.6), [0.0; 3]),
        ("opaque", alpha_material("OPAQUE", 0.0), [0.0; 3]),
    ] {
        let mut scene = TestScene::default();
        scene.add(&Shape::square(), lambertian(WHITE), json!({}));
        scene.add(&Shape::square(), material, json!({"translation": [0, 20, 0]}));
        scene.add_sun([0.0, 1.0, 0.0], PI as f32);
        look_down(&mut scene, 20.0);
        assert_near(name, scene.render(json!({"samples": 256})).mean(), share, 0.005);
    }
}

#[test]
fn an_unlit_surface_keeps_its_colour_and_lights_nothing() {
    for (height, expected) in [(1.0, [0.2, 0.4, 0.6]), (4.0, [0.0; 3])] {
        let mut scene = TestScene::lit_evenly(0.0);
        scene.add(&Shape::square(), lambertian(WHITE), json!({}));
        scene.add(
            &Shape::square(),
            unlit([0.2, 0.4, 0.6]),
            json!({"translation": [0, height, 0], "scale": [9, 9, 9]}),
        );
        look_down(&mut scene, 0.0);
        assert_near("unlit", scene.render(json!({})).mean(), expected, 1e-5);
    }
}

#[test]
fn bounces_and_the_clamp_cut_the_sum_short_where_they_say() {
    let mut scene = TestScene::default();
    let walls = merged(glowing(1.0), surface([0.5; 3], 0.0, 1.0));
    scene.add(&Shape::cube(), walls, json!({"scale": [5, 5, 5]}));
    look_down(&mut scene, 30.0);
    for (options, expected) in [
        (json!({"bounces": 0}), 1.0),
        (json!({"bounces": 2}), 1.75),
        (json!({"clamp": 1e-6}), 1.5),
        (json!({"clamp": 100}), 2.0),
    ] {
        let picture = scene.render(merged(json!({"samples": 256}), options.clone()));
        assert_near(&options.to_string(), picture.mean(), [expected; 3], 0.01);
    }
}

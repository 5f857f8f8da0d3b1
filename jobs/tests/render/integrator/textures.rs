//! Textures, vertex colours and normal maps.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use idlegrid_render::glb_writer::Shape;
use serde_json::{Value, json};

use crate::support::{BLACK, WHITE};
use crate::test_scene::{
    TestScene, assert_near, extension, lambertian, merged, sheet, surface, unlit,
};

const NEAREST: u32 = 9728;
const CLAMP: u32 = 33_071;
const MIRROR: u32 = 33_648;
const REPEAT: u32 = 10_497;
/// What the code 128 stands for in sRGB.
const GREY: f64 = 0.215_86;

fn painted(material: Value, texture: Value) -> Value {
    merged(material, json!({"pbrMetallicRoughness": {"baseColorTexture": texture}}))
}

fn transformed(texture: Value, transform: Value) -> Value {
    merged(texture, json!({"extensions": {"KHR_texture_transform": transform}}))
}

#[test]
fn an_image_is_upright_in_srgb_and_multiplied_by_the_factor_and_the_vertex_colours() {
    let mut scene = TestScene::default();
    let texels = [[255, 0, 0, 255], [0, 255, 0, 255], [0, 0, 255, 255], [128, 128, 128, 255]];
    let texture = scene.texture(2, &texels, json!({"magFilter": NEAREST}));
    let card = scene.add_card(painted(unlit([1.0, 0.5, 1.0]), texture), json!({}));
    scene.attribute(card, "COLOR_0", &[[1.0, 1.0, 0.25]; 4]);
    scene.face_card();
    let picture = scene.render(json!({}));
    assert_near("top left", picture.at(3, 3), [1.0, 0.0, 0.0], 1e-4);
    assert_near("top right", picture.at(4, 3), [0.0, 0.5, 0.0], 1e-4);
    assert_near("bottom left", picture.at(3, 4), [0.0, 0.0, 0.25], 1e-4);
    assert_near("bottom right", picture.at(4, 4), [GREY, GREY / 2.0, GREY / 4.0], 1e-4);
}

#[test]
fn samplers_transforms_and_the_second_set_place_an_image() {
    let wide = json!({"scale": [4, 1], "offset": [-1, 0]});
    let blocks = |wrap| json!({"magFilter": NEAREST, "wrapS": wrap});
    for (sampler, transform, expected) in [
        (blocks(REPEAT), wide.clone(), [0.0, 1.0, 0.0, 1.0, 0.0, 1.0, 0.0, 1.0]),
        (blocks(CLAMP), wide.clone(), [0.0, 0.0, 0.0, 1.0, 1.0, 1.0, 1.0, 1.0]),
        (blocks(MIRROR), wide, [1.0, 0.0, 0.0, 1.0, 1.0, 0.0, 0.0, 1.0]),
        (blocks(REPEAT), json!({"texCoord": 1}), [1.0, 1.0, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0]),
        // Texels are blended as linear light, and not as sRGB codes.
        (json!({"wrapS": CLAMP}), json!({}), [0.0, 0.0, 0.125, 0.375, 0.625, 0.875, 1.0, 1.0]),
        (json!({}), json!({}), [0.375, 0.125, 0.125, 0.375, 0.625, 0.875, 0.875, 0.625]),
    ] {
        let mut scene = TestScene::default();
        let what = format!("{sampler} {transform}");
        let texture = scene.texture(2, &[[0, 0, 0, 255], [255; 4]], sampler);
        let card =
            scene.add_card(painted(unlit(WHITE), transformed(texture, transform)), json!({}));
        scene.attribute(card, "TEXCOORD_1", &[[1.0, 0.0], [1.0, 1.0], [0.0, 1.0], [0.0, 0.0]]);
        scene.face_card();
        let picture = scene.render(json!({}));
        (0..8).for_each(|x| assert_near(&what, picture.at(x, 3), [expected[x]; 3], 0.003));
    }
}

/// A map of one texel must give the same picture as the factors that its channels stand for.
#[test]
fn each_map_is_read_from_its_own_channels_and_colour_space() {
    let codes = [128, 102, 153, 204];
    let [red, green, blue, alpha] = codes.map(|code| f64::from(code) / 255.0);
    let srgb = [red, green, blue].map(|code| ((code + 0.055) / 1.055).powf(2.4));
    let coat = json!({"clearcoatFactor": 1, "clearcoatRoughnessFactor": 1});
    let sheen = json!({"sheenColorFactor": WHITE, "sheenRoughnessFactor": 1});
    let mut base = merged(sheet([0.8; 3], 1.0), json!({"emissiveFactor": WHITE}));
    base = merged(merged(base, extension("clearcoat", coat)), extension("sheen", sheen));
    let metal = |fields: Value| json!({"pbrMetallicRoughness": merged(json!({"metallicFactor": 1}), fields)});
    let map = json!({"index": 0});
    let pair = |name, texture: &str, factor: Value| {
        let factor = json!({texture.replace("Texture", "Factor"): factor});
        [extension(name, json!({texture: map})), extension(name, factor)]
    };
    let render = |change: Value| {
        let mut scene = TestScene::lit_evenly(0.5);
        scene.plain_texture(codes);
        scene.add_card(merged(base.clone(), change), json!({}));
        scene.add_sun([0.0, 0.3, 1.0], 30.0);
        scene.face_card();
        scene.render(json!({})).mean()
    };
    let plain = render(json!({}));
    for [mapped, factored] in [
        [
            metal(json!({"metallicRoughnessTexture": map})),
            metal(json!({"metallicFactor": blue, "roughnessFactor": green})),
        ],
        [json!({"emissiveTexture": map}), json!({"emissiveFactor": srgb})],
        pair("specular", "specularTexture", json!(alpha)),
        pair("specular", "specularColorTexture", json!(srgb)),
        pair("transmission", "transmissionTexture", json!(red)),
        pair("clearcoat", "clearcoatTexture", json!(red)),
        pair("clearcoat", "clearcoatRoughnessTexture", json!(green)),
        pair("sheen", "sheenColorTexture", json!(srgb)),
        pair("sheen", "sheenRoughnessTexture", json!(alpha)),
    ] {
        let what = mapped.to_string();
        let expected = render(factored);
        let effect = (0..3).map(|c| (expected[c] - plain[c]).abs()).fold(0.0, f64::max);
        assert!(effect > 0.005, "{what} changes nothing");
        assert_near(&what, render(mapped), expected, effect / 20.0);
    }
}

#[test]
fn a_textures_alpha_cuts_out_or_blends() {
    for (mode, expected) in
        [("MASK", [1.0, 1.0, 0.0, 0.0]), ("BLEND", [1.0, 0.6, 0.4, 0.0]), ("OPAQUE", [0.0; 4])]
    {
        let mut scene = TestScene::lit_evenly(1.0);
        let texture = scene.texture(
            4,
            &[0, 102, 153, 255].map(|alpha| [0, 0, 0, alpha]),
            json!({"magFilter": NEAREST}),
        );
        scene.add_card(
            merged(painted(unlit(WHITE), texture), json!({"alphaMode": mode})),
            json!({}),
        );
        scene.face_card();
        let picture = scene.render(json!({"size": "4x4", "samples": 4096}));
        (0..4).for_each(|x| assert_near(mode, picture.at(x, 1), [expected[x]; 3], 0.02));
    }
}

/// The map tilts the normal towards the image's right and top, so a light from there hits it
/// head-on.
#[test]
fn a_normal_map_leans_the_same_way_with_any_tangents_mirror_or_instance() {
    let code = [191u8, 166, 231];
    let lean = glam::Vec3::from(code.map(|code| f32::from(code) / 127.5 - 1.0));
    for (tangent, mirror, copies, sides) in [
        (None, 1.0, 1, [1.0, 1.0]),
        (Some([1.0, 0.0, 0.0, 1.0]), 1.0, 1, [1.0, 1.0]),
        (Some([1.0, 0.0, 0.0, -1.0]), 1.0, 1, [1.0, -1.0]),
        (Some([0.0; 4]), 1.0, 1, [1.0, 1.0]),
        (Some([f32::NAN; 4]), 1.0, 1, [1.0, 1.0]),
        (None, -1.0, 1, [-1.0, 1.0]),
        (Some([1.0, 0.0, 0.0, 1.0]), -1.0, 1, [-1.0, 1.0]),
        (None, 1.0, 50_000, [1.0, 1.0]),
        (None, -1.0, 50_000, [-1.0, 1.0]),
    ] {
        let mut scene = TestScene::default();
        let texture = scene.plain_texture([code[0], code[1], code[2], 255]);
        let card = scene.add_card(
            merged(lambertian(WHITE), json!({"normalTexture": texture})),
            json!({"scale": [mirror, 1, 1]}),
        );
        scene.attribute(card, "NORMAL", &[[0.0, 1.0, 0.0]; 4]);
        if let Some(tangent) = tangent {
            scene.attribute(card, "TANGENT", &[tangent; 4]);
        }
        for copy in 1..copies {
            scene.glb.place(card, [9.0 + 3.0 * copy as f32, 0.0, -9.0], [1.0; 3]);
        }
        scene.add_sun([lean.x * sides[0], lean.y * sides[1], lean.z], PI as f32);
        scene.face_card();
        assert_near(
            &format!("{tangent:?} {mirror} {copies}"),
            scene.render(json!({})).mean(),
            [1.0; 3],
            0.002,
        );
    }
}

#[test]
fn triangles_with_no_area_in_space_or_in_the_image_leave_no_mark() {
    let mut scene = TestScene::lit_evenly(1.0);
    let texture = scene.plain_texture([128, 128, 255, 255]);
    let mut shape = Shape::square();
    shape.indices.extend([0, 0, 0, 1, 2, 2].repeat(1000));
    let bumpy = merged(surface(WHITE, 0.0, 0.4), json!({"normalTexture": texture}));
    let mesh = scene.add(&shape, bumpy, json!({"rotation": crate::test_scene::UPRIGHT}));
    scene.attribute(mesh, "TEXCOORD_0", &[[0.5, 0.5]; 4]);
    scene.attribute(mesh, "NORMAL", &[[0.0; 3]; 4]);
    scene.face_card();
    assert_near("furnace", scene.render(json!({})).mean(), [1.0; 3], 0.01);
    assert!(scene.prepare(json!({})).files[0].length < 30_000);
}

#[test]
fn an_emissive_texture_lights_by_what_it_shows() {
    let mut scene = TestScene::default();
    scene.add(&Shape::square(), lambertian(WHITE), json!({}));
    let texture =
        scene.texture(2, &[[255, 0, 128, 255], [0, 0, 128, 255]], json!({"magFilter": NEAREST}));
    let lamp = merged(
        lambertian(BLACK),
        json!({"emissiveFactor": WHITE, "emissiveTexture": texture, "doubleSided": true}),
    );
    scene.add_card(lamp, json!({"translation": [0, 1, 0], "rotation": [0, 0, 0, 1]}));
    scene.glb.camera([0.0, 0.3, 0.4], [0.0; 3], 0.002);
    let whole = 4.0 * FRAC_1_SQRT_2 * FRAC_1_SQRT_2.atan() / PI;
    assert_near(
        "floor",
        scene.render(json!({"samples": 256})).mean(),
        [whole / 2.0, 0.0, whole * GREY],
        0.003,
    );
}

#[test]
fn glowing_trim_leaves_a_scene_its_daylight() {
    let floor = |size: f64, options| {
        let mut scene = TestScene::default();
        scene.add(&Shape::square(), lambertian(WHITE), json!({}));
        let texture = scene.texture(2, &[[255, 0, 0, 255], [128, 0, 0, 255]], json!({}));
        let lamp = json!({"emissiveFactor": WHITE, "emissiveTexture": texture});
        let place = json!({"translation": [0, -9, 0], "scale": [size, size, size]});
        scene.add_card(merged(lambertian(BLACK), lamp), place);
        scene.glb.camera([0.0, 0.3, 0.4], [0.0; 3], 0.002);
        scene.render(options).mean()
    };
    let by_day = floor(0.1, json!({}));
    assert!(by_day[2] > 0.5, "{by_day:?}");
    let halved = floor(0.1, json!({"environment_strength": 0.5}));
    assert_near("at half strength", halved, by_day.map(|channel| channel / 2.0), 0.001);
    assert_near("by night", floor(0.1, json!({"environment_strength": 0})), [0.0; 3], 1e-6);
    assert_near("beside a real lamp", floor(2.0, json!({})), [0.0; 3], 1e-6);
}

//! Accessors, primitive modes and instancing.

use idlegrid_render::glb_writer::Shape;
use serde_json::{Value, json};

use super::{accessor, area_and_centre, assert_refused, dark_scene};
use crate::test_scene::{Rendered, TestScene, assert_near, lambertian, merged, unlit};

/// Adds a primitive that emits light only from its front, so that a wrong winding shows.
fn add(scene: &mut TestScene, primitive: Value, node: Value) {
    let glowing = merged(lambertian([0.0; 3]), json!({"emissiveFactor": [1, 1, 1]}));
    let primitive = merged(json!({"material": scene.glb.push("materials", glowing)}), primitive);
    let mesh = scene.glb.push("meshes", json!({"primitives": [primitive]}));
    scene.glb.node(merged(json!({"mesh": mesh}), node));
}

fn render(scene: &TestScene) -> Rendered {
    scene.render(json!({"size": "16x16", "samples": 16}))
}

#[test]
fn positions_and_indices_may_be_of_any_type() {
    // For each type: the bytes of -1 or 0, of 1, and what the node must do to make them -0.5 and 0.5.
    let cases: [(_, _, &[u8], &[u8], _, _); 7] = [
        (5120, true, &[0x80], &[0x7f], 0.5, 0.0),
        (5120, false, &[0xfe], &[2], 0.25, 0.0),
        (5121, true, &[0], &[0xff], 1.0, -0.5),
        (5122, true, &[0x01, 0x80], &[0xff, 0x7f], 0.5, 0.0),
        (5122, false, &[0x00, 0xff], &[0, 1], 0.5 / 256.0, 0.0),
        (5123, true, &[0, 0], &[0xff, 0xff], 1.0, -0.5),
        (5123, false, &[0, 0], &[0, 0x80], 1.0 / 32768.0, -0.5),
    ];
    let index_types = [(5121, 1), (5123, 2), (5125, 4)].into_iter().cycle();
    for ((kind, normalized, low, high, scale, shift), (index_type, size)) in
        cases.into_iter().zip(index_types)
    {
        let mut scene = dark_scene();
        let corners = [[low, low, low], [high, low, low], [high, high, low]];
        let padded = corners.iter().flat_map(|corner| {
            [&[9; 4], &corner.concat()[..], &[9; 5]].concat().into_iter().take(4 + 4 * low.len())
        });
        let fields = json!({"componentType": kind, "normalized": normalized, "type": "VEC3", "count": 3, "byteOffset": 4});
        let positions = accessor(&mut scene, &padded.collect::<Vec<_>>(), fields);
        scene.glb.document["bufferViews"][0]["byteStride"] = (4 + 4 * low.len()).into();
        let order = [1u32, 2, 0].map(|index| index.to_le_bytes()[..size].to_vec()).concat();
        let fields = json!({"componentType": index_type, "type": "SCALAR", "count": 3});
        let indices = accessor(&mut scene, &order, fields);
        add(
            &mut scene,
            json!({"attributes": {"POSITION": positions}, "indices": indices}),
            json!({"scale": [scale, scale, scale], "translation": [shift, shift, 0]}),
        );
        let what = format!("{kind}, {normalized}");
        assert_near(&what, area_and_centre(&render(&scene)), [0.5, 1.0 / 6.0, -1.0 / 6.0], 0.01);
    }
}

#[test]
fn a_sparse_accessor_replaces_some_of_its_elements() {
    let mut scene = dark_scene();
    let positions = scene.floats(&[[0.0, 0.0, 0.0], [9.0, 9.0, 9.0], [0.0, 1.0, 0.0]]);
    let indices = scene.view(&[7, 7, 1, 0]);
    let values = scene.view(bytemuck::bytes_of(&[1f32, 0.0, 0.0]));
    scene.glb.document["accessors"][positions]["sparse"] = json!({
        "count": 1,
        "indices": {"bufferView": indices, "byteOffset": 2, "componentType": 5123},
        "values": {"bufferView": values},
    });
    add(&mut scene, json!({"attributes": {"POSITION": positions}}), json!({}));
    assert_near("sparse", area_and_centre(&render(&scene)), [0.5, 1.0 / 3.0, 1.0 / 3.0], 0.01);
}

#[test]
fn colours_may_be_bytes_shorts_or_floats_with_or_without_alpha() {
    let shorts = [13_107u16, 26_214, 65_535, 65_535];
    for (bytes, kind, shape) in [
        (&[51, 102, 255, 255][..], 5121, "VEC4"),
        (bytemuck::bytes_of(&shorts), 5123, "VEC4"),
        (bytemuck::bytes_of(&[0.2f32, 0.4, 1.0]), 5126, "VEC3"),
    ] {
        let mut scene = dark_scene();
        let mesh =
            scene.add_card(merged(unlit([1.0; 3]), json!({"alphaMode": "BLEND"})), json!({}));
        let fields =
            json!({"componentType": kind, "normalized": kind != 5126, "type": shape, "count": 4});
        let colours = accessor(&mut scene, &bytes.repeat(4), fields);
        scene.glb.document["meshes"][mesh]["primitives"][0]["attributes"]["COLOR_0"] =
            colours.into();
        assert_near(shape, render(&scene).mean(), [0.2, 0.4, 1.0], 0.01);
    }
}

#[test]
fn every_triangle_of_a_strip_or_a_fan_faces_the_same_way() {
    let strip = [[0.0, 1.0], [0.0, 0.0], [0.5, 1.0], [0.5, 0.0], [1.0, 1.0], [1.0, 0.0]];
    let fan = [[0.0, 0.0], [1.0, 0.0], [1.0, 0.5], [1.0, 1.0], [0.5, 1.0], [0.0, 1.0]];
    for (mode, corners) in [(5, strip), (6, fan)] {
        let mut scene = dark_scene();
        let positions = scene.floats(&corners.map(|[x, y]| [x, y, 0.0]));
        add(&mut scene, json!({"attributes": {"POSITION": positions}, "mode": mode}), json!({}));
        assert_near(
            &format!("mode {mode}"),
            area_and_centre(&render(&scene)),
            [1.0, 0.5, 0.5],
            0.01,
        );
    }
}

#[test]
fn points_and_lines_are_drawn_where_their_mode_puts_them() {
    // The corners of a square, at the middles of pixels 1 and 7 of 9.
    let near = -2.0 / 3.0;
    let far = 2.0 / 3.0;
    let corners = [[near, near, 0.0], [far, near, 0.0], [far, far, 0.0], [near, far, 0.0]];
    // A corner, and the middles of the bottom, right, top and left sides, and of the square.
    let probes = [(7, 1), (4, 7), (7, 4), (4, 1), (1, 4), (4, 4)];
    for (mode, expected) in [(0, "100000"), (1, "110100"), (2, "111110"), (3, "111100")] {
        let mut scene = dark_scene();
        let positions = scene.floats(&corners);
        let primitive = json!({"attributes": {"POSITION": positions}, "mode": mode});
        let mesh = scene.glb.push("meshes", json!({"primitives": [primitive]}));
        scene.glb.node(json!({"mesh": mesh}));
        let picture = scene.render(json!({"size": "9x9", "samples": 512}));
        let seen = probes.map(|(x, y)| if picture.at(x, y)[0] > 0.0 { '1' } else { '0' });
        assert_eq!(String::from_iter(seen), expected, "mode {mode}");
    }
}

#[test]
fn instances_are_scaled_turned_and_moved_within_their_node() {
    let mut scene = dark_scene();
    let positions = vec![[0.0, 0.0, 0.0], [1.0, 0.0, 0.0], [1.0, 1.0, 0.0], [0.0, 1.0, 0.0]];
    let square = Shape { positions, ..Shape::square() };
    // No rotation, and a quarter turn about Z.
    let turns = [0i16, 0, 0, 32_767, 0, 0, 23_170, 23_170];
    let fields = json!({"componentType": 5122, "normalized": true, "type": "VEC4", "count": 2});
    let attributes = json!({
        "TRANSLATION": scene.floats(&[[0.0, 0.0, 0.0], [-1.0, -2.0, 0.0]]),
        "ROTATION": accessor(&mut scene, bytemuck::bytes_of(&turns), fields),
        "SCALE": scene.floats(&[[1.0, 1.0, 1.0], [2.0, 0.5, 1.0]]),
    });
    let instancing = json!({"EXT_mesh_gpu_instancing": {"attributes": attributes}});
    scene.add(
        &square,
        unlit([1.0; 3]),
        json!({"scale": [0.5, 0.5, 0.5], "extensions": instancing}),
    );
    // Each has an area of 1/4. Their middles are at (0.25, 0.25) and (-0.625, -0.5).
    assert_near("instances", area_and_centre(&render(&scene)), [0.5, -0.1875, -0.125], 0.01);

    scene.glb.document["accessors"][0]["count"] = 1.into();
    assert_refused(scene.try_prepare(json!({})), "has only 1 elements, where 2 are needed");
}

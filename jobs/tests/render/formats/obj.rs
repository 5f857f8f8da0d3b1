//! OBJ and MTL.

use idlegrid_files::JobError;
use idlegrid_jobs::Prepared;
use serde_json::{Value, json};

use super::{
    CARD, QUARTERS, area_and_centre, assert_quarters, assert_refused, fixture, head_on, linear,
    prepare_files, render,
};
use crate::test_scene::{
    Rendered, TestScene, assert_near, extension, glass, lambertian, merged, surface,
};

const GLOWING: &str = "newmtl card\nKd 0\nKs 0\nKe 1 1 1\n";

fn prepare(obj: impl AsRef<[u8]>, mtl: &str, options: Value) -> Result<Prepared, JobError> {
    let image = fixture("quarters.png");
    let sky = fixture("sky.hdr");
    let files = [
        ("a.OBJ", obj.as_ref()),
        ("card.mtl", mtl.as_bytes()),
        ("my map.png", &image),
        ("sky.hdr", &sky),
    ];
    prepare_files(&files, head_on(options))
}

#[test]
fn a_concave_face_keeps_its_notch_however_the_file_is_written() {
    // A U: the square from -1 to 1, less a notch of 1 by 1.5.
    let corners = "v -1 -1 0\nv 1 -1 0\nv 1 1 0\nv 0.5 1 0\nv 0.5 -0.5 0\nv -0.5 -0.5 0\nv -0.5 1 0\nv -1 1 0\n";
    let plain = format!("mtllib card.mtl\n{corners}usemtl card\nf 1 2 3 4 5 6 7 8\n");
    for text in [
        format!("\u{feff}{}", plain.replace('\n', "\r\n")),
        plain.replace('\n', "\r").trim_end().into(),
        plain.replace(' ', " \t").replace('\n', " \n\n"),
        plain.replace("0.5", "0,5").replace(" 0\n", " 0e0 1 # weight\n"),
        plain.replace("1 2 3 4 5 6 7 8", "-8/ -7/ -6/ \\\n -5/ -4/ -3/ -2/ -1/"),
        plain.replace("1 2 3 4 5 6 7 8", "8 7 6 5 4 3 2 1\ng other\no thing\nvp 0\nf 1 2"),
        plain.replace("card.mtl", "gone.mtl C:\\models\\CARD.MTL # the second"),
        plain,
    ] {
        let job = prepare(&text, GLOWING, json!({}));
        assert_eq!(job.as_ref().unwrap().warnings, [""; 0], "{text}");
        assert_near(&text, area_and_centre(&render(job)), [2.5, 0.0, -0.15], 0.01);
    }
}

#[test]
fn a_large_file_is_read_in_pieces_that_join_up() {
    let filler = format!("#{}\n", "-".repeat(1 << 20));
    let text = CARD
        .replace("v 1 1 0", &format!("{filler}v 1 1 0"))
        .replace("f 1/1 2/2", &format!("{filler}f -4/1 -3/2"));
    assert_near(
        "pieces",
        area_and_centre(&render(prepare(&text, GLOWING, json!({})))),
        [4.0, 0.0, 0.0],
        0.01,
    );
    assert_refused(
        prepare(text + "f 1 2 5", GLOWING, json!({})),
        "line 14: vertex index 5 is out of range",
    );
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (text, cause) in [
        (&b"v 0 0\n"[..], "line 1: a vertex needs three numbers"),
        (b"v 0 0 0\r\nf 1 1 x", "line 2: \"x\" is not the corner of a face"),
        (b"v 0 0 0\nvn 0 0 1\nf 1//1 1//1 1//-2", "line 3: normal index -2 is out of range"),
        (b"v 0 0 0\nf 0 1 1", "vertex index 0 is out of range"),
        (
            b"v 0 0 0\nv 1 0 0\nl 1 2",
            "no triangles to draw; not drawn: an OBJ file's points and lines",
        ),
        (b"\xff\xfe\n\0v\0", "line 2: a vertex needs three numbers"),
        (b"solid cube", "it has no vertices"),
    ] {
        assert_refused(prepare(text, "", json!({})), cause);
    }
}

#[test]
fn a_map_is_upright_and_placed_by_its_options() {
    let [red, green, blue, grey] = QUARTERS;
    for (line, codes) in [
        ("my map.png", QUARTERS),
        ("-blendu on -mm 0 1 .\\maps\\My Map.png # old", QUARTERS),
        ("\"/home/me/my map.png\"", QUARTERS),
        ("-o 0.5 0 0 my map.png", [green, red, grey, blue]),
        ("my map.png -s 1 0.5 1", [blue, grey, blue, grey]),
        ("-clamp on -o 0 0.5 my map.png", [red, green, red, green]),
    ] {
        let mtl = format!("newmtl card\r\nKd 0\r\nKs 0\r\n\tMAP_KE {line}\r\n");
        assert_quarters(line, &render(prepare(CARD, &mtl, json!({}))), codes, 0.005);
    }
}

#[test]
fn materials_and_textures_are_found_whatever_the_encoding_of_their_names() {
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| -> Vec<u8> {
        format!("\u{feff}{text}").encode_utf16().flat_map(unit).collect()
    };
    let replacing = |text: &str, name: &str, bytes: &[u8]| {
        text.split(name).map(str::as_bytes).collect::<Vec<_>>().join(bytes)
    };
    type Encode<'a> = &'a dyn Fn(&str) -> Vec<u8>;
    let cases: [(_, _, Encode); 6] = [
        ("Latin-1", "crème", &|text| replacing(text, "crème", b"cr\xe8me")),
        ("Windows-1252", "cœur", &|text| replacing(text, "cœur", b"c\x9cur")),
        // The second byte is a backslash in ASCII.
        ("Shift-JIS", "ソファ", &|text| replacing(text, "ソファ", b"\x83\x5c\x83\x74\x83\x40")),
        ("UTF-8 with a BOM", "ソファ", &|text| format!("\u{feff}{text}").into()),
        ("UTF-16LE", "ソファ", &|text| utf16(text, u16::to_le_bytes)),
        ("UTF-16BE", "crème", &|text| utf16(text, u16::to_be_bytes)),
    ];
    for (encoding, name, encode) in cases {
        let obj = encode(&CARD.replace("card", name));
        let mtl = encode(&format!("newmtl {name}\r\nKd 0\r\nKs 0\r\nmap_Ke {name}.png\r\n"));
        let image = fixture("quarters.png");
        let [mtl_name, image_name] = ["mtl", "png"].map(|ending| format!("{name}.{ending}"));
        let files = [("a.obj", &obj[..]), (&mtl_name, &mtl), (&image_name, &image)];
        let job = prepare_files(&files, head_on(json!({})));
        assert_eq!(job.as_ref().unwrap().warnings, [""; 0], "{encoding}");
        assert_quarters(encoding, &render(job), QUARTERS, 0.005);
    }
}

fn layers(obj: &str, mtl: &str) -> Rendered {
    render(prepare(
        obj,
        &format!("newmtl card\n{mtl}"),
        json!({"layers": true, "transparent": true, "samples": 256}),
    ))
}

#[test]
fn maps_of_colour_and_opacity_and_vertex_colours_are_read() {
    let picture = layers(CARD, "Kd 0.1 0.1 0.1\nKs 0\nmap_Kd my map.png");
    assert_near(
        "map_Kd",
        picture.layer("albedo.")[3 * 16 + 3].map(f64::from),
        QUARTERS[0].map(linear),
        0.01,
    );
    let alpha = &layers(CARD, "map_d my map.png").channels["A"];
    let alpha = [3 * 16 + 3, 3 * 16 + 12, 12 * 16 + 12].map(|pixel| f64::from(alpha[pixel]));
    assert_near("map_d", alpha, [40.0, 200.0, 128.0].map(|code| code / 255.0), 0.1);
    let coloured = CARD.replacen(" 0\n", " 0 200 40 128\n", 4);
    let albedo = layers(&coloured, "Kd 1\nKs 0").layer("albedo.")[0];
    assert_near("vertex colours", albedo.map(f64::from), [200, 40, 128].map(linear), 0.01);
}

#[test]
fn faces_of_a_smoothing_group_share_their_normals() {
    // A roof, whose sides slope at 45 degrees.
    let roof = "v -1 -1 -1\nv 0 -1 0\nv 0 1 0\nv -1 1 -1\nv 1 -1 -1\nv 1 1 -1\ns 1\nf 1 2 3 4\nSECOND\nf 2 5 6 3";
    let lean =
        |second| layers(&roof.replace("SECOND", second), "").channels["normal.R"][8 * 16 + 8];
    for (second, expected) in [("", 0.046), ("s 2", 0.707), ("s off", 0.707)] {
        assert!((lean(second) - expected).abs() < 0.01, "{second:?}: {}", lean(second));
    }
}

#[test]
fn a_material_looks_like_its_gltf_counterpart() {
    let colour = [0.8, 0.4, 0.2];
    let with = |base, name, fields| merged(base, extension(name, fields));
    let blended = json!({"alphaMode": "BLEND", "pbrMetallicRoughness": {"baseColorFactor": [0.8, 0.4, 0.2, 0.25]}});
    let coat = json!({"clearcoatFactor": 1, "clearcoatRoughnessFactor": 0.2});
    let sheen = json!({"sheenColorFactor": [1, 1, 0], "sheenRoughnessFactor": 0.5});
    for (keys, material) in [
        ("illum 1", lambertian(colour)),
        ("Ns 640\nKs 0.5 0.5 0.5\nNi 1", surface(colour, 0.0, 0.2)),
        (
            "Ks 0.25\nNi 2",
            with(
                with(surface(colour, 0.0, 0.5), "ior", json!({"ior": 2})),
                "specular",
                json!({"specularFactor": 0.5}),
            ),
        ),
        ("Ks 0\nd 0.25", merged(lambertian(colour), blended.clone())),
        ("Ks 0\nTr 0.75", merged(lambertian(colour), blended)),
        ("Pm 1\nPr 0.3\nPc 1\nPcr 0.2", with(surface(colour, 1.0, 0.3), "clearcoat", coat)),
        ("Ps 1 1 0", with(surface(colour, 0.0, 0.5), "sheen", sheen)),
        ("illum 5\nKs 0.9 0.9 0.9\nNs 1000", surface([0.9; 3], 1.0, 0.0)),
        ("illum 7\nNs 1000\nd 0.1", glass(0.0)),
    ] {
        let options = json!({"environment": "sky.hdr", "size": "8x8", "samples": 256, "eye": [0, -0.6, 0.5], "fov": 40});
        let got =
            render(prepare(CARD, &format!("newmtl card\nKd 0.8 0.4 0.2\n{keys}"), options.clone()));
        let mut scene = TestScene { panorama: Some(fixture("sky.hdr")), ..TestScene::default() };
        scene.add_card(material, json!({}));
        let expected = scene.render(merged(head_on(options), json!({"environment": "sky.exr"})));
        assert_near(keys, got.mean(), expected.mean(), 0.015);
    }
}

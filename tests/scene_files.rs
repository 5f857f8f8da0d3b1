//! Which files a scene can reach, on the owner's PC and on the server.

use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::path::Path;

use idlegrid_render::glb_writer::{GlbWriter, Shape};
use reqwest::blocking::multipart::{Form, Part};
use serde_json::{Value, json};

use crate::support::grid::Grid;
use crate::support::postgres::Database;
use crate::support::process::{Process, idlegrid};
use crate::support::{fixture, scratch};

/// A `.gltf` whose buffer is at `uri`, and that buffer.
fn scene(uri: &str) -> (String, Vec<u8>) {
    let mut glb = GlbWriter::default();
    let material = glb.material([0.5; 3], [0.0; 3]);
    let cube = glb.mesh(&Shape::cube(), material);
    glb.place(cube, [0.0; 3], [1.0; 3]);
    glb.document["buffers"][0]["uri"] = uri.into();
    (serde_json::to_string_pretty(&glb.document).unwrap(), glb.binary)
}

fn render(folder: &Path, scene: &str, code: i32) -> Process {
    Process::ends_with(
        idlegrid([
            "render",
            scene,
            "-o",
            "out.EXR",
            "--size=16x16",
            "--samples=2",
            "--device=native",
        ])
        .current_dir(folder),
        code,
    )
}

#[test]
fn no_path_in_a_scene_reaches_a_file_outside_the_upload_or_the_network() {
    let grid = Grid::without_expiry(Database::Sqlite);
    // The file would make a good buffer, so a scene that reached it would be accepted.
    let secret = grid.path("secret.bin");
    fs::write(&secret, scene("").1).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap();
    let absolute = secret.to_str().unwrap().replace('%', "%25");
    fs::create_dir(grid.path("scenes")).unwrap();
    std::os::unix::fs::symlink(&secret, grid.path("scenes/link.bin")).unwrap();

    let uris = [
        "../secret.bin",
        "..%2Fsecret.bin",
        "%2E%2E\\secret.bin",
        "a/../../secret.bin",
        "link.bin",
    ]
    .map(String::from);
    let absolute = [
        format!("file://{absolute}"),
        absolute,
        format!("http://{address}/secret.bin"),
        format!("//{address}/secret.bin"),
    ];
    for uri in uris.into_iter().chain(absolute) {
        let gltf = scene(&uri).0;
        fs::write(grid.path("scenes/s.gltf"), &gltf).unwrap();
        let log = render(&grid.path("scenes"), "s.gltf", 1).log();
        assert!(
            log.contains("leads out of") || log.contains("not a relative path"),
            "{uri}: {log}"
        );

        let form = Form::new().part("file", Part::text(gltf).file_name("s.gltf"));
        let response = grid
            .post_job(form.text("spec", json!({"kind": "render", "scene": "s.gltf"}).to_string()));
        assert_eq!(response.status(), 422, "{uri}");
        assert!(
            response.json::<Value>().unwrap()["detail"]
                .as_str()
                .unwrap()
                .starts_with("s.gltf: buffer 0")
        );
    }
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn files_work_as_people_save_and_name_them() {
    let folder = scratch();
    let (plain, buffer) = scene("data.bin");
    fs::write(folder.path().join("plain.gltf"), plain).unwrap();
    assert!(render(folder.path(), "plain.gltf", 1).log().contains("\"data.bin\" is missing"));
    fs::write(folder.path().join("data.bin"), &buffer).unwrap();
    render(folder.path(), "plain.gltf", 0);
    let picture = || fs::read(folder.path().join("out.EXR")).unwrap();
    let expected = picture();

    fs::create_dir_all(folder.path().join("Mes Scènes/Données")).unwrap();
    fs::write(folder.path().join("Mes Scènes/Données/Cube; 1 ❤.BIN"), buffer).unwrap();
    let windows = format!(
        "\u{feff}{}",
        scene(".\\données\\cube;%201%20%E2%9D%A4.bin").0.replace('\n', "\r\n")
    );
    fs::write(folder.path().join("Mes Scènes/Café \"50%\".GLTF"), windows).unwrap();
    render(folder.path(), "Mes Scènes/Café \"50%\".GLTF", 0);
    assert!(picture() == expected);

    let job =
        "\u{feff}kind = 'render'\r\nscene = '..\\plain.gltf'\r\nsize = '16X16'\r\nsamples = 2\r\n";
    fs::write(folder.path().join("Mes Scènes/JOB.TOML"), job).unwrap();
    fs::remove_file(folder.path().join("out.EXR")).unwrap();
    Process::ends_with(
        idlegrid(["run", "Mes Scènes/JOB.TOML", "-o", "out.EXR", "--device=native"])
            .current_dir(&folder),
        0,
    );
    assert!(picture() == expected);
}

#[test]
fn a_missing_texture_is_named_and_one_from_its_authors_pc_is_found_by_its_name() {
    let folder = scratch();
    let write = |name: &str, file: &[u8]| fs::write(folder.path().join(name), file).unwrap();
    write("s.obj", b"mtllib S.MTL\nv 0 0 0\nv 1 0 0\nv 0 1 0\nusemtl oak\nf 1 2 3\n");
    write("s.mtl", b"newmtl oak\nmap_Kd C:\\Users\\me\\Oak.png\n");
    let log = render(folder.path(), "s.obj", 1).log();
    assert!(log.contains("the file \"Oak.png\" is missing"), "{log}");
    assert!(!folder.path().join("out.EXR").exists());

    let skipping =
        ["render", "s.obj", "-o=a.png", "--size=8x8", "--device=native", "--skip-missing"];
    let log = Process::ends_with(idlegrid(skipping).current_dir(&folder), 0).log();
    assert!(log.contains("warning: not drawn: \"Oak.png\""), "{log}");

    fs::create_dir(folder.path().join("Textures")).unwrap();
    write("Textures/oak.png", &fs::read(fixture("scenes/formats/quarters.png")).unwrap());
    assert!(!render(folder.path(), "s.obj", 0).log().contains("warning"));
}

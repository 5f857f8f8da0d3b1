//! An owner goes from a file to a result using only the browser.

use idlegrid_common::{Digest, JobId};
use rustix::process::Signal;
use serde_json::json;

use super::{assert_console_has_only, browser_of, copyable, visit, wait_for_mistake};
use crate::support::browser::Browser;
use crate::support::grid::{Grid, medium_job};
use crate::support::postgres::Database;
use crate::support::proxy::{Proxy, Record};
use crate::support::scripted::Scripted;
use crate::support::work_dir::WorkDir;
use crate::support::{fixture, until};

/// How many pixels of the preview are not transparent.
const PAINTED: &str = "((image) => {
    if (!image?.complete || !image.naturalWidth) return -1;
    const pen = new OffscreenCanvas(image.naturalWidth, image.naturalHeight).getContext('2d');
    pen.drawImage(image, 0, 0);
    return pen.getImageData(0, 0, 999, 999).data.filter((code, at) => at % 4 === 3 && code).length;
})(document.getElementById('preview'))";

#[test]
fn the_first_link_leads_to_a_picture_that_fills_in_through_a_restart_and_is_downloaded() {
    let mut grid = Grid::without_expiry(Database::Sqlite);
    let browser = Browser::start();
    browser.open(std::fs::read_to_string(grid.path("server/sign-in.url")).unwrap().trim());
    browser.press("Show the command");
    let link = copyable(&browser).split('"').nth(1).unwrap().parse().unwrap();
    let mut script = Scripted::join_with(&grid, "first", &link);
    browser.wait_for_text("1 PC joined");

    browser.press("Upload a scene");
    browser.choose_files(&[fixture("scenes/box.glb")]);
    browser.fill("[name=size]", "96 by 64");
    browser.fill("[name=samples]", "16");
    browser.press("Start the job");
    wait_for_mistake(&browser, "size", "640x480");
    browser.fill("[name=size]", "96x64");
    // Turn verification off, because the first host sends made-up results.
    browser.press("More options");
    browser.click("[name=verify] [value=none]");
    browser.press("Start the job");
    browser.wait_for_text("box.glb, 96x64, 16 samples");
    browser.wait_for_text("1 PC is switched off, asleep or not running the agent");
    browser.wait_until(&format!("{PAINTED} === 0"));

    let grant = script.lease(&grid);
    let range = grant.lease.ranges.iter().next().unwrap();
    script.report(&grid, &grant, range, 8.0);
    browser.wait_until(&format!("{PAINTED} === {}", range.len() * 64));
    browser.wait_for_text("1 device, 1 chunk");
    browser.wait_for_text("blocks moved between devices");
    browser.press("Priority");
    browser.fill("[name=priority]", "7");
    browser.press("Set");
    browser.wait_until("!document.querySelector('dialog')");
    browser.press("Pause");
    browser.wait_for_text("It is paused");
    assert_eq!(i64::from(grid.status(JobId(1)).spec.priority), 7);
    assert_console_has_only(&browser, &[422]);

    grid.server.end(Signal::TERM);
    browser.wait_for_text("This page goes on when it can");
    grid.restart();
    browser.wait_until("!document.getElementById('outage').textContent");
    assert!(browser.console_errors().iter().all(|line| line.contains("net::ERR_")));
    let _agent = grid.agent("a");
    browser.press("Resume");
    browser.wait_until(&format!("{PAINTED} === 96 * 64"));
    browser.press("Download PNG");
    assert!(browser.downloaded("job-1.png") == grid.get("jobs/1/result").bytes().unwrap());
    browser.wait_for_text("Over the ideal");
    browser.wait_for_text("2 devices");
    browser.press("Cost");
    browser.wait_until("document.querySelector('canvas.heat')?.width === 64");

    browser.press("Run again");
    browser.fill("[name=samples]", "2");
    browser.press("Start the job");
    browser.wait_for_text("box.glb, 96x64, 2 samples");
    browser.wait_for_text("Download PNG");
    browser.press("Delete");
    browser.press("Delete");
    browser.wait_until("document.querySelectorAll('.jobs tbody tr').length === 1");
    assert_eq!(grid.get("jobs/2").status(), 404);
    assert_console_has_only(&browser, &[]);
}

#[test]
#[ignore = "slow"]
fn a_broken_kernel_shows_its_compilers_log_as_text_and_is_mended_in_the_page() {
    let grid = Grid::start(Database::Sqlite);
    let browser = browser_of(&grid, &grid.person("olga", "owner"));
    let unwilling = grid.agent("unwilling");
    visit(&browser, &grid, "new/kernel");
    browser.fill("[name=source]", "void loop(ulong i) {}");
    browser.fill("[name=iterations]", "3");
    browser.fill("[name=params]", "HALF = 2.0");
    browser.press("Start the job");
    wait_for_mistake(&browser, "source", "iteration");

    let body = "void iteration(ulong i, __global float *out) { out[0] = 1 / HALF + i; }";
    browser.fill("[name=source]", &format!("{body}\n#error <img src=x id=planted>"));
    browser.press("Start the job");
    browser.wait_for_text("1 device lacks consent to owners' kernels");
    let _agent = (grid.willing_agent("willing", &[]), unwilling);
    browser.wait_for_text("It has failed");
    browser.wait_for_text("kernel.cl:2:2: <img src=x id=planted>");
    assert!(browser.evaluate("document.getElementById('planted')").is_null());

    let marked = "document.querySelector('.listing > :nth-child(2).wrong em')?.textContent.includes('planted')";
    browser.wait_until(marked);

    browser.press("Run again");
    browser.wait_until(&format!("document.querySelector('.editor') && {marked}"));
    browser.press("Line 2");
    browser.wait_until("document.activeElement.value.slice(document.activeElement.selectionStart).startsWith('#error')");
    browser.fill("[name=source]", body);
    browser.press("Start the job");
    browser.wait_for_text("2.5");
    assert_console_has_only(&browser, &[422]);
}

#[test]
fn a_job_file_comes_with_its_arrays_and_a_large_one_is_resumed_and_sent_only_once() {
    let grid = Grid::start(Database::Sqlite);
    let work_dir = WorkDir::new();
    work_dir.numpy("np.save('big é.npy', rng.integers(0, 9, (1100, 700)).astype('f4')); np.save('b.npy', np.ones((700, 2), 'f4'))");
    work_dir.write(
        "JOB.TOML",
        "\u{feff}kind = 'matmul'\r\na = 'big é.npy'\r\nb = 'b.npy'\r\nname = 'Row sums'\r\n",
    );
    let owner = grid.person("olga", "owner");
    let big = work_dir.read("big é.npy");
    let _agent = grid.agent("a");
    let beginning = format!("PUT files/{}?size={}", Digest::of(&big), big.len());
    owner.request(&grid, &beginning).body(big[..1000].to_vec()).send().unwrap();

    let browser = browser_of(&grid, &owner);
    for job in [1, 2] {
        visit(&browser, &grid, "new");
        browser.choose_files(&["JOB.TOML", "big é.npy"].map(|name| work_dir.path(name)));
        browser.press("Start the job");
        wait_for_mistake(&browser, "files", "b.npy");
        browser.choose_files(&[work_dir.path("b.npy")]);
        browser.press("Start the job");
        browser.wait_for_text("Row sums");
        browser.press("Download NPY");
        work_dir.write("out.npy", browser.downloaded(&format!("job-{job}.npy")));
        work_dir.numpy("same(np.load('out.npy'), np.load('big é.npy') @ np.load('b.npy'))");
    }
    let sent = "performance.getEntriesByType('resource').flatMap(({name}) => name.match(/offset=\\d+/) ?? [])";
    assert_eq!(browser.evaluate(sent), json!(["offset=1000"]));
    assert_console_has_only(&browser, &[422]);

    for length in [0, 1, 64, 65, 1024, 1025, 2048, 3072, 5121, 2 << 20, (2 << 20) + 1] {
        let file =
            format!("new Blob([Uint8Array.from({{length: {length}}}, (_, at) => at % 251)])");
        let hash = browser.evaluate(&format!(
            "import('/assets/lib/blake3.js').then(({{hash}}) => hash({file}, () => {{}}))"
        ));
        assert_eq!(
            hash,
            json!(Digest::of(&(0..length).map(|at| (at % 251) as u8).collect::<Vec<_>>())),
            "{length}"
        );
    }

    visit(&browser, &grid, "new");
    work_dir.write("scene.gltf", "{");
    browser.choose_files(&[work_dir.path("scene.gltf")]);
    browser.press("Start the job");
    wait_for_mistake(&browser, "files", "scene.gltf: ");
    browser.press("Remove scene.gltf");
    browser.evaluate(
        "fetch('api/v1/sample.glb').then((reply) => reply.blob()).then((scene) => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([scene], 'Dropped.GLB'));
            dispatchEvent(new DragEvent('drop', {dataTransfer}));
        })",
    );
    browser.wait_for_text("Dropped.GLB");
    browser.fill("[name=size]", "8x8");
    browser.press("Start the job");
    until("it is submitted", || grid.get("jobs/3").status().is_success().then_some(()));
    grid.finish(JobId(3));
}

#[test]
fn a_cancelled_jobs_partial_result_is_described_and_downloaded() {
    let grid = Grid::start(Database::Sqlite);
    let proxy = Proxy::start(&grid.link, Record { gate: Some(1), ..Record::default() });
    let job = grid.submit(&medium_job());
    let _agent = grid.agent_via("a", &proxy.link);
    grid.wait_for_progress(job, 0.0);
    grid.cancel(job);
    let browser = browser_of(&grid, &grid.admin());
    visit(&browser, &grid, "jobs/1");
    browser.press("Partial result");
    browser.wait_for_text("of 247 blocks. Pixels that have no samples are transparent");
    browser.press("Download PNG");
    assert!(browser.downloaded("job-1-partial.png").starts_with(b"\x89PNG"));
    assert_console_has_only(&browser, &[]);
}

//! A render's options in the form, and an animation that plays as its frames finish.

use idlegrid_common::JobId;
use serde_json::json;

use super::every_page::assert_accessible;
use super::{assert_console_has_only, browser_of, visit, wait_for_mistake};
use crate::support::fixture;
use crate::support::grid::Grid;
use crate::support::postgres::Database;
use crate::support::proxy::{Proxy, Record};
use crate::support::work_dir::WorkDir;

const SHOWN: &str = "document.getElementById('film')?.ariaLabel";
const PICTURE: &str = "document.getElementById('film').toDataURL()";
/// WebDriver's codes for these keys.
const TAB: &str = "\u{e004}";
const END: &str = "\u{e010}";
const HOME: &str = "\u{e011}";

#[test]
fn the_form_makes_a_turntable_that_plays_while_it_runs_and_is_scrubbed_by_keyboard() {
    let grid = Grid::start(Database::Sqlite);
    let work_dir = WorkDir::new();
    let browser = browser_of(&grid, &grid.admin());
    work_dir.write("sky.hdr", b"#?RADIANCE\nFORMAT=32-bit_rle_rgbe\n\n-Y 1 +X 1\n\x80\x80\x80\x80");
    visit(&browser, &grid, "new");
    browser.choose_files(&[fixture("scenes/knots.glb"), work_dir.path("sky.hdr")]);
    browser.fill("[name=environment_rotation]", "-22.5");
    browser.fill("[name=size]", "64x48");
    browser.fill("[name=samples]", "4");
    ["Camera", "Animation", "More options"].into_iter().for_each(|group| browser.press(group));
    browser.click("[name=rule] [value=fac2]");
    browser.fill("[name=eye]", "3, 2");
    browser.fill("[name=fps]", "30");
    browser.press("Start the job");
    wait_for_mistake(&browser, "eye", "Give 3 numbers");
    browser.fill("[name=eye]", "0, 1, .8");
    browser.press("Start the job");
    wait_for_mistake(&browser, "fps", "without frames");
    browser.fill("[name=frames]", "1-8");
    browser.click("[name=turntable]");
    browser.fill("[name=camera]", "2");
    browser.press("Start the job");
    wait_for_mistake(&browser, "camera", "has no camera");
    browser.fill("[name=camera]", "1");
    browser.press("Start the job");
    browser.wait_for_text("a turntable of 8 frames");
    let spec = json!(grid.status(JobId(1)).spec);
    assert_eq!(
        json!([spec["environment"], spec["environment_rotation"], spec["eye"]]),
        json!(["sky.hdr", -22.5, [0.0, 1.0, 0.8]])
    );

    // The rule's first chunk is half of the job.
    let proxy = Proxy::start(&grid.link, Record { gate: Some(2 * 48), ..Record::default() });
    let _agent = grid.agent_via("agent", &proxy.link);
    for number in [2, 1] {
        browser.wait_until(&format!("{SHOWN} === 'Frame {number}'"));
    }
    browser.press("Pause the preview");
    browser.type_keys(&format!("{TAB}{END}"));
    browser.wait_for_text("Frame 8 has not ended");
    proxy.record().gate = None;
    browser.wait_for_text("8 of 8 frames");
    browser.wait_until("!document.getElementById('film').hidden");
    let last = browser.evaluate(PICTURE);
    browser.type_keys(HOME);
    browser.wait_until(&format!("{SHOWN} === 'Frame 1'"));
    assert_ne!(browser.evaluate(PICTURE), last);

    browser.press("EXR");
    let frame = grid.get("jobs/1/result?format=exr&frame=1").bytes().unwrap();
    assert!(browser.downloaded("job-1-0001.exr") == frame);
    browser.press("Download PNG zip");
    assert!(browser.downloaded("job-1.png.zip") == grid.get("jobs/1/result").bytes().unwrap());
    assert_accessible(&browser, "an animation");
    assert_console_has_only(&browser, &[422]);
}

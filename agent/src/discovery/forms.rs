//! Chooses the form in which a GPU runs the path tracer, by timing both once.

use std::time::Duration;

use anyhow::Result;
use idlegrid_kernels::self_test::{SelfTest, TestJob};
use idlegrid_kernels::{DeviceDescription, DeviceKind};

use super::drivers::{self, within};
use crate::Hardware;
use crate::hardware::{ListedDevice, ProcessOptions};
use crate::launch_timing::launch_directly;

/// How long each form is timed for.
const TIMING_TIME: Duration = Duration::from_millis(700);
/// The limit on all of it, with compiling.
const TIME_LIMIT: Duration = Duration::from_secs(180);
/// The staged form takes more memory, so it is used only if it is this many times as fast.
const CLEAR_WIN: f64 = 1.15;
const STAGED: &str = "staged";
const SINGLE: &str = "single";

/// The device in its faster form. The choice is kept with the compiled kernels, until they or the driver change.
///
/// A CPU is not timed: the staged form would not use its vectors.
pub async fn in_faster_form(options: &ProcessOptions, device: &ListedDevice) -> DeviceDescription {
    let single = device.description.clone();
    let Some(staged) = single.staged().filter(|_| single.kind != DeviceKind::Cpu) else {
        return single;
    };
    let file = options.kernel_cache.join(format!("{}.form", single.arithmetic));
    let choice = match std::fs::read_to_string(&file) {
        Ok(choice) => choice,
        Err(_) => {
            let other = ListedDevice { description: staged.clone(), ..device.clone() };
            let gain = within(TIME_LIMIT, gain_of(options, &other, device)).await;
            match &gain {
                Ok(gain) => tracing::info!(
                    "on {}, the staged path tracer is {gain:.2} times as fast as the single kernel",
                    single.name
                ),
                Err(error) => {
                    tracing::info!("{} cannot run the staged path tracer: {error:#}", single.name)
                }
            }
            let choice = if gain.is_ok_and(|gain| gain >= CLEAR_WIN) { STAGED } else { SINGLE };
            // If this fails, the forms are timed again at the next start.
            std::fs::create_dir_all(&options.kernel_cache)
                .and_then(|()| std::fs::write(&file, choice))
                .ok();
            choice.into()
        }
    };
    if choice == STAGED { staged } else { single }
}

/// Tests the staged form, and returns its speed over that of the single one.
async fn gain_of(
    options: &ProcessOptions,
    staged: &ListedDevice,
    single: &ListedDevice,
) -> Result<f64> {
    drivers::self_test(options, staged, &[SelfTest::FullRender]).await?;
    let job = TestJob::long_render();
    let scratch = tempfile::tempdir()?;
    let mut speeds = Vec::new();
    for device in [staged, single] {
        let hardware = Hardware::for_built_in_kernels(device, options);
        speeds.push(
            launch_directly(&hardware, &job, scratch.path(), TIMING_TIME).await?.parts_per_second,
        );
    }
    Ok(speeds[0] / speeds[1])
}

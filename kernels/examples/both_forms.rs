//! Renders the self-tests' scenes in both forms of the path tracer on the first OpenCL device, and compares them with
//! the native build. It takes so few samples that `scripts/oclgrind` can run it on a simulator.

use idlegrid_kernels::pathtrace::Params;
use idlegrid_kernels::self_test::{SelfTest, TestJob};
use idlegrid_kernels::{Device, Form, KernelError, Place};

const SAMPLES: u32 = 2;

fn main() -> Result<(), KernelError> {
    for (test, mut job) in [
        (SelfTest::LambertianRender, TestJob::lambertian_render()),
        (SelfTest::FullRender, TestJob::full_render()),
    ] {
        let params: &mut [Params] = bytemuck::cast_slice_mut(&mut job.work.kernel_mut().params);
        params[0].tiling.samples = SAMPLES;
        for form in [Form::Single, Form::Staged] {
            let mut device = Device::open(Place::OpenCl { platform: 0, device: 0, form }, 1, None)?;
            println!("{test:?}, {form:?}: {}", test.compare_with_native(&job, &mut device)?);
        }
    }
    Ok(())
}

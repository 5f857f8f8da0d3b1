//! Renders the self-tests' scenes in both forms of the path tracer on the first OpenCL device, and compares them with
//! the native build. It takes so few samples that `scripts/oclgrind` can run it on a simulator.

use idlegrid_kernels::pathtrace::Params;
use idlegrid_kernels::self_test::TestJob;
use idlegrid_kernels::{Device, Form, KernelError, Place};

const SAMPLES: u32 = 2;

fn main() -> Result<(), KernelError> {
    for (name, mut job) in
        [("matte", TestJob::lambertian_render()), ("full", TestJob::full_render())]
    {
        let params: &mut [Params] = bytemuck::cast_slice_mut(&mut job.work.kernel_mut().params);
        params[0].tiling.samples = SAMPLES;
        let expected = job.run(&mut Device::open(Place::Native, 1, None)?)?;
        let block_bytes = job.work.result_bytes();
        for form in [Form::Single, Form::Staged] {
            let place = Place::OpenCl { platform: 0, device: 0, form };
            let results = job.run(&mut Device::open(place, 1, None)?)?;
            let mut blocks = results.chunks(block_bytes).zip(expected.chunks(block_bytes));
            if !blocks.all(|(result, expected)| job.agree(result, expected)) {
                return Err(KernelError::Wrong(format!(
                    "{name} scene, {form:?}: the picture is wrong"
                )));
            }
            let likeness = if results == expected { "the same bits" } else { "within rounding" };
            println!("{name} scene, {form:?}: {likeness}");
        }
    }
    Ok(())
}

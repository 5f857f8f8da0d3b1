//! Tests a device with the real kernels, against the native build. A driver that gets a small kernel
//! right may still miscompile a large one.

mod jobs;
pub mod known_answer;

use serde::{Deserialize, Serialize};

pub use self::jobs::TestJob;
use crate::{Device, KernelError, Place, heat, mandelbrot, matmul, pathtrace};

/// This many terms make two whole partial sums, which AVX-512 computes together, and a short third.
const MATMUL_DEPTH: usize = 600;

/// One test of a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "`name` says what each is")]
pub enum SelfTest {
    KnownAnswer,
    Matmul { doubles: bool },
    Mandelbrot { doubles: bool },
    Heat { doubles: bool },
    LambertianRender,
    FullRender,
}

impl SelfTest {
    /// Every test, with those that take longest to compile last.
    pub const ALL: [Self; 9] = [
        Self::KnownAnswer,
        Self::Matmul { doubles: false },
        Self::Matmul { doubles: true },
        Self::Mandelbrot { doubles: false },
        Self::Mandelbrot { doubles: true },
        Self::Heat { doubles: false },
        Self::Heat { doubles: true },
        Self::LambertianRender,
        Self::FullRender,
    ];

    /// The name of the kernel that it runs.
    pub fn name(self) -> &'static str {
        match self {
            Self::KnownAnswer => "known answers",
            Self::Matmul { doubles: false } => matmul::KERNEL_F32,
            Self::Matmul { doubles: true } => matmul::KERNEL_F64,
            Self::Mandelbrot { doubles: false } => mandelbrot::KERNEL_F32,
            Self::Mandelbrot { doubles: true } => mandelbrot::KERNEL_F64,
            Self::Heat { doubles: false } => heat::KERNEL_F32,
            Self::Heat { doubles: true } => heat::KERNEL_F64,
            Self::LambertianRender => "matte render",
            Self::FullRender => pathtrace::KERNEL,
        }
    }

    /// Whether the device must have doubles.
    pub fn needs_doubles(self) -> bool {
        matches!(
            self,
            Self::Matmul { doubles: true }
                | Self::Mandelbrot { doubles: true }
                | Self::Heat { doubles: true }
        )
    }

    /// Runs the test, and fails unless the device's results are right. Returns how close they are,
    /// in words.
    pub fn run(self, device: &mut Device) -> Result<&'static str, KernelError> {
        let job = match self {
            Self::KnownAnswer => {
                let mut session = device.load_known_answer()?;
                known_answer::check(session.launch(0..known_answer::work().order.blocks)?)?;
                return Ok("right");
            }
            Self::Matmul { doubles } => TestJob::matmul(self.name(), doubles, MATMUL_DEPTH),
            Self::Mandelbrot { doubles } => TestJob::mandelbrot(self.name(), doubles),
            Self::Heat { doubles } => TestJob::heat(self.name(), doubles),
            Self::LambertianRender => TestJob::lambertian_render(),
            Self::FullRender => TestJob::full_render(),
        };
        self.compare_with_native(&job, device)
    }

    /// Like [`run`](Self::run), but with `job` in place of the test's own.
    pub fn compare_with_native(
        self,
        job: &TestJob,
        device: &mut Device,
    ) -> Result<&'static str, KernelError> {
        let results = job.run(device)?;
        // The native build is itself tested against its baseline variant, which any CPU can run.
        let mut reference = match device.is_native() {
            true => Device::open_baseline(1)?,
            false => Device::open(Place::Native, 1, None)?,
        };
        let expected = job.run(&mut reference)?;
        if results == expected {
            return Ok("the same bits");
        }
        let size = results.len() / job.work.order.blocks as usize;
        let pairs = results.chunks(size).zip(expected.chunks(size));
        match pairs.filter(|(result, expected)| !job.agree(result, expected)).count() {
            0 => Ok("within rounding"),
            wrong => Err(KernelError::Wrong(format!(
                "it gets {wrong} of {} test blocks of {} wrong{}",
                job.work.order.blocks,
                self.name(),
                if results.iter().all(|&byte| byte == 0) { ": they are all zeros" } else { "" }
            ))),
        }
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;
    use crate::native::VectorWidth;

    /// `scripts/avx512` runs this on an emulated CPU.
    #[test]
    fn avx512_gives_the_bits_of_avx2() {
        if !VectorWidth::candidates().contains(&VectorWidth::Avx512) {
            return eprintln!("skipped: this CPU has no AVX-512");
        }
        let mut jobs = vec![TestJob::lambertian_render(), TestJob::full_render()];
        for depth in [1, 256, 511, 512, 1024, 1300] {
            jobs.push(TestJob::matmul(matmul::KERNEL_F32, false, depth));
            jobs.push(TestJob::matmul(matmul::KERNEL_F64, true, depth));
        }
        jobs.push(TestJob::matmul(matmul::KERNEL_F32, false, MATMUL_DEPTH).with_nans());
        for job in jobs {
            let run = |widths| job.run(&mut Device::open_native(1, widths).unwrap()).unwrap();
            let expected = run(&[VectorWidth::Avx2]);
            assert!(run(&[VectorWidth::Avx512]) == expected, "{:?}", job.work.kernel());
            assert!(run(VectorWidth::candidates()) == expected, "{:?}", job.work.kernel());
        }
    }
}

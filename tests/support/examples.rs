//! The examples that `idlegrid new` writes, and their expected results.

use super::grid::Grid;
use super::process::Process;
use super::work_dir::WorkDir;

/// Each example's name, and Python code that checks its result, `out`.
pub const EXAMPLES: [(&str, &str); 10] = [
    ("starter", "np.testing.assert_allclose(out[:, 0], np.arange(1e5) ** 0.5 / 2, 1e-6); assert abs(out[:, 1].std() - 1) < 0.01"),
    (
        "monte-carlo",
        "paths = 100 * np.exp(np.cumsum(0.03 / 12 + 0.2 / 12**0.5 * rng.standard_normal((10**6, 12)), 1))
         assert abs(out[0] / 1e6 - np.exp(-0.05) * np.maximum(paths.mean(1) - 100, 0).mean()) < 0.05",
    ),
    // The final size of an epidemic has a closed form.
    (
        "sweep",
        "number = np.loadtxt('cases.csv', delimiter=',', skiprows=1)[:, 0]
         np.testing.assert_allclose(out[:, 2], 1 - np.exp(-number * out[:, 2]), 1e-4); assert out.min() > 0.05",
    ),
    ("search", "assert (out[0] >> 48, out[0] % 2**48) == (685, 8400511)"),
    (
        "filter",
        "answers = np.array([np.correlate(row, np.load('pulse.npy')) for row in np.load('recordings.npy')[::97]])
         same(out[::97, 0], answers.argmax(1).astype('f4')); np.testing.assert_allclose(out[::97, 1], answers.max(1), 1e-5)",
    ),
    ("mandelbrot", "assert out.shape == (1080, 1920) and out.max() == 5000 > out.min()"),
    ("life", "same(out, np.roll(np.loadtxt('glider.csv', 'u1', delimiter=','), (5, 5), (0, 1)))"),
    (
        "heat",
        "plate, fixed = np.load('plate.npy'), np.load('mask.npy') == 0
         same(out[fixed], plate[fixed]); assert plate.min() <= out.min() < out.max() <= plate.max() and (out != plate).any()",
    ),
    // The exact integral from 0 is sin(1) - Ci(1). The part below 0.0001 is less than 1e-8.
    ("integrate", "assert abs(out[0] - 0.5040670619) < 2e-8"),
    ("queens", "same(out, np.array([73712], 'u8'))"),
];

/// A new folder with this example in it.
pub fn example(name: &str) -> WorkDir {
    let work_dir = WorkDir::new();
    Process::ends_with(&mut work_dir.command(None, &format!("new --from {name}")), 0);
    work_dir
}

#[track_caller]
pub fn run_and_check(grid: &Grid, name: &str) -> WorkDir {
    let work_dir = example(name);
    for script in
        ["make_data.py", "make_plate.py"].into_iter().filter(|it| work_dir.path(it).exists())
    {
        work_dir.numpy(&format!("import runpy; runpy.run_path('{script}')"));
    }
    // Shorten the heat example, which takes minutes on a slow driver.
    let job = String::from_utf8(work_dir.read("job.toml")).unwrap();
    work_dir.write("job.toml", job.replace("steps = 2000", "steps = 100"));
    Process::ends_with(&mut work_dir.command(Some(grid), "run job.toml -o out.npy"), 0);
    let (_, check) = EXAMPLES.iter().find(|(listed, _)| *listed == name).unwrap();
    work_dir.numpy(&format!("out = np.load('out.npy')\n{check}"));
    work_dir
}

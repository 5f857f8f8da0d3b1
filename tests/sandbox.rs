//! What an owner's kernel can reach: a file, a port and a process that the test set up.

use std::fs;
use std::net::TcpListener;

use idlegrid_common::JobId;

use crate::support::grid::Grid;
use crate::support::postgres::Database;
use crate::support::process::Process;
use crate::support::work_dir::{WorkDir, assert_has};
use crate::support::{shim, until};

/// On a CPU a kernel runs as machine code in the agent's child process, so it can make any system
/// call.
#[cfg(target_arch = "x86_64")]
#[test]
fn a_kernel_cannot_open_a_file_or_a_socket_or_take_all_memory() {
    let source = r#"
        long ask(long call, long a, long b, long c, long d) {
            __asm__ volatile("mov %4, %%r10; mov $-1, %%r8; xor %%r9, %%r9; syscall"
                             : "+a"(call) : "D"(a), "S"(b), "d"(c), "r"(d)
                             : "rcx", "r8", "r9", "r10", "r11", "memory");
            return call;
        }
        void iteration(ulong i, __global float *out, __global const uchar *path, __global const uchar *address) {
            out[0] = ask(39, 0, 0, 0, 0) > 0;                                      // getpid
            out[1] = ask(9, 0, 1 << 20, 3, 0x22) > 0;                              // mmap
            out[2] = ask(257, -100, (long)path, 0, 0) >= 0;                        // openat
            out[3] = ask(42, ask(41, 2, 1, 0, 0), (long)address, 16, 0) >= 0;      // socket, connect
            out[4] = ask(90, (long)path, 0777, 0, 0) >= 0;                         // chmod
            out[5] = ask(62, AGENT, 0, 0, 0) >= 0;                                 // kill, with no signal
            out[6] = ask(9, 0, 1L << 40, 3, 0x4022) > 0;                           // mmap, not reserved
            out[7] = ask(9, 0, 1L << 40, 3, 0x4021) > 0;                           // and shared
        }"#;
    let grid = Grid::without_expiry(Database::Sqlite);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut command = grid.agent_command("a", &grid.link, "opencl");
    let agent = Process::start(command.arg("--allow-custom").env("IDLEGRID_TOKEN", "a secret"));
    let keys = format!(
        "iterations = 1\noutput = {{ type = 'f32', count = 8 }}\nparams = {{ AGENT = {} }}
         inputs = [{{ file = 'path.csv' }}, {{ file = 'address.csv' }}]",
        agent.id()
    );
    let work_dir = WorkDir::with_kernel(&keys, source);
    work_dir.write("private.txt", "the volunteer's");
    let as_csv =
        |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte}\n")).collect::<String>() + "0";
    work_dir.write("path.csv", as_csv(work_dir.path("private.txt").as_os_str().as_encoded_bytes()));
    let [high, low] = listener.local_addr().unwrap().port().to_be_bytes();
    work_dir.write("address.csv", as_csv(&[2, 0, high, low, 127, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0]));

    work_dir.run(&grid);
    work_dir.numpy("same(np.load('out.npy')[0], np.float32([1, 1, 0, 0, 0, 0, 0, 0]))");
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());

    work_dir.write_kernel(
        "iterations = 1e12\nreduce = 'sum'\noutput = { type = 'f32' }",
        "void iteration(ulong i, __global float *out) { *out = sin((float)i); }",
    );
    let _owner = Process::start(&mut work_dir.command(Some(&grid), "run job.toml -o out.npy"));
    agent.wait_for_log("loaded job 2");
    grid.wait_for_progress(JobId(2), 0.0);
    let child = format!("/proc/{}", agent.children()[0].as_raw_nonzero());
    assert!(
        !String::from_utf8_lossy(&fs::read(format!("{child}/environ")).unwrap())
            .contains("a secret")
    );
    for open in fs::read_dir(format!("{child}/fd")).unwrap() {
        let target = fs::read_link(open.unwrap().path()).unwrap();
        assert!(target.to_string_lossy().starts_with("pipe:"), "{target:?}");
    }
}

/// The assembler has its own include directive, which only the sandbox can block.
#[cfg(target_arch = "x86_64")]
#[test]
fn the_compiler_cannot_read_a_file_either() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("private.txt");
    fs::write(&file, "the volunteer's").unwrap();
    let first_byte = |path: &str| {
        let source = format!(
            r#"void iteration(ulong i, __global uchar *out) {{
                __asm__(".pushsection .rodata; 1: .incbin \"{path}\"; .byte 0; .popsection; mov 1b(%%rip), %0" : "=r"(*out));
            }}"#
        );
        let work_dir = WorkDir::with_kernel("iterations = 1\noutput = { type = 'u8' }", &source);
        let mut check = Process::start(&mut work_dir.command(None, "check job.toml --json"));
        check.wait();
        check.json()["iterations"][0]["out"][0].as_u64().unwrap_or(0)
    };
    assert_eq!(first_byte("/bin/sh"), 0x7f, "the system's own programs can be read");
    assert_eq!(first_byte(file.to_str().unwrap()), 0);
}

#[test]
fn with_no_sandbox_owners_kernels_are_refused() {
    let (grid, (_folder, library)) = (Grid::without_expiry(Database::Sqlite), shim("no_landlock"));
    let mut command = grid.agent_command("a", &grid.link, "auto");
    let agent = Process::start(command.arg("--allow-custom").env("LD_PRELOAD", library));
    agent.wait_for_log("owners' kernels are refused");
    assert_has(&agent.log(), &["Landlock"]);
    let work_dir = WorkDir::with_kernel(
        "iterations = 1\noutput = { type = 'f32' }",
        "void iteration(ulong i, __global float *out) {}",
    );
    let owner = Process::start(&mut work_dir.command(Some(&grid), "run job.toml -o out.npy"));
    until("the owner is told", || owner.log().contains("lacks a sandbox").then_some(()));
}

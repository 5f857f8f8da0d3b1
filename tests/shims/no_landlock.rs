//! Makes Landlock unavailable to the program that loads this library, and to its children.

use std::ffi::{c_int, c_ulong};

/// A BPF instruction: opcode, jump if true, jump if false, and operand.
#[repr(C)]
struct Instruction(u16, u8, u8, u32);

#[repr(C)]
struct Program(u16, *const Instruction);

unsafe extern "C" {
    fn prctl(option: c_int, ...) -> c_int;
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = refuse_landlock;

extern "C" fn refuse_landlock() {
    let no_new_privileges = 38;
    let seccomp = 22;
    let zero = 0 as c_ulong;
    let filter = [
        Instruction(0x20, 0, 0, 0),           // Load the call's number.
        Instruction(0x15, 0, 1, 444),         // If it is landlock_create_ruleset,
        Instruction(0x06, 0, 0, 0x0005_0026), // fail with ENOSYS,
        Instruction(0x06, 0, 0, 0x7fff_0000), // or else allow it.
    ];
    // SAFETY: the program has that many instructions, and is copied by the call.
    unsafe {
        assert_eq!(prctl(no_new_privileges, zero + 1, zero, zero, zero), 0);
        assert_eq!(prctl(seccomp, zero + 2, &Program(4, filter.as_ptr())), 0);
    }
}

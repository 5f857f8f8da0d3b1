//! Keeps the process's memory small, with glibc.

use std::ffi::{c_int, c_void};

/// Fixes two of glibc's thresholds. By default they rise with the largest buffer, and each thread's
/// heap then keeps twice that.
pub fn limit_allocator_caching() {
    // SAFETY: neither takes a pointer.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 256 << 10);
    }
}

/// glibc reserves 64 MiB for each of its arenas, and makes up to eight for each core.
pub fn fit_address_space() {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: the only pointer is to a local that outlives the call.
    unsafe {
        libc::getrlimit(libc::RLIMIT_AS, &raw mut limit);
        if limit.rlim_cur != libc::RLIM_INFINITY {
            libc::mallopt(libc::M_ARENA_MAX, 1);
        }
    }
}

pub fn trim_memory() {
    // SAFETY: it touches only memory that is free.
    unsafe { libc::malloc_trim(0) };
    // SAFETY: the callback has no use for the pointer.
    unsafe { libc::dl_iterate_phdr(Some(unmap_read_only_segments), std::ptr::null_mut()) };
}

/// Unmaps the pages of the program's code and constants. Those that are still in use come back from the file cache.
///
/// Linux maps up to 2 MiB around each page that is touched, and never unmaps them while it has memory to spare. An
/// agent would keep most of its program resident, although it has run little of it.
unsafe extern "C" fn unmap_read_only_segments(
    object: *mut libc::dl_phdr_info,
    _: usize,
    _: *mut c_void,
) -> c_int {
    // SAFETY: glibc passes a valid description, whose headers stay loaded during the call.
    let (base, headers) = unsafe {
        let object = &*object;
        (object.dlpi_addr, std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()))
    };
    // SAFETY: it takes no pointer.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    for segment in
        headers.iter().filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W == 0)
    {
        let start = ((base + segment.p_vaddr) as usize).next_multiple_of(page);
        let end = (base + segment.p_vaddr + segment.p_filesz) as usize / page * page;
        // SAFETY: these pages are never written, so reading them from the file again gives the same bytes.
        unsafe {
            libc::madvise(start as *mut c_void, end.saturating_sub(start), libc::MADV_DONTNEED)
        };
    }
    // The first object is the program itself, and this skips the others.
    1
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;
    use std::os::unix::fs::FileExt;

    #[test]
    fn trimming_unmaps_constants_and_they_come_back_unchanged() {
        // It is so large that no other test's constants are mapped together with its middle.
        static CONSTANTS: [u8; 6 << 20] = [7; 6 << 20];
        let middle = &CONSTANTS[3 << 20];
        let is_mapped = || {
            // SAFETY: it takes no pointer.
            let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
            let mut entry = [0; 8];
            let offset = std::ptr::from_ref(middle).addr() as u64 / page * 8;
            let map = std::fs::File::open("/proc/self/pagemap").unwrap();
            map.read_exact_at(&mut entry, offset).unwrap();
            u64::from_ne_bytes(entry) >> 63 == 1
        };
        assert!(*black_box(middle) == 7 && is_mapped());
        super::trim_memory();
        assert!(!is_mapped());
        assert_eq!(*black_box(middle), 7);
    }
}

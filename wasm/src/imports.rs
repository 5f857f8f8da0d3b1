//! Offers the functions of [`Wasi`] to a module.

use idlegrid_common::task::wasi::IMPORT_MODULE;
use wasmtime::{Caller, Engine, Extern, Linker};

use crate::errno::{self, Errno, Error, Halt};
use crate::guest_memory::GuestMemory;
use crate::program::State;
use crate::wasi::Wasi;

/// Makes a call, and returns its error number, or the error that ends the task.
fn call(
    caller: &mut Caller<State>,
    function: &dyn Fn(&mut Wasi, &mut GuestMemory) -> errno::Result,
) -> wasmtime::Result<u32> {
    let memory = caller.get_export("memory").and_then(Extern::into_memory);
    let memory = memory.ok_or_else(|| Halt::Fault("exports no memory".into()))?;
    let (bytes, state) = memory.data_and_store_mut(caller);
    let answer = function(&mut state.wasi, &mut GuestMemory(bytes));
    if let Some((saver, file)) = state.saver.as_mut().zip(state.wasi.finished_file.take()) {
        saver.on_file_finished(&mut state.wasi, file).map_err(Halt::Host)?;
    }
    match answer {
        Ok(()) => Ok(0),
        Err(Error::Errno(errno)) => Ok(errno as u32),
        Err(Error::Halt(halt)) => Err(halt.into()),
    }
}

pub fn linker(engine: &Engine) -> wasmtime::Result<Linker<State>> {
    let mut linker = Linker::new(engine);
    macro_rules! offer {
        ($($name:ident($($argument:ident: $type:ty),*);)*) => {$(
            linker.func_wrap(IMPORT_MODULE, stringify!($name), |mut caller: Caller<State>, $($argument: $type),*| {
                call(&mut caller, &|wasi, memory| wasi.$name(memory, $($argument),*))
            })?;
        )*};
    }
    offer! {
        args_get(pointers: u32, texts: u32);
        args_sizes_get(count: u32, bytes: u32);
        clock_res_get(clock: u32, out: u32);
        clock_time_get(clock: u32, precision: u64, out: u32);
        environ_get(pointers: u32, texts: u32);
        environ_sizes_get(count: u32, bytes: u32);
        fd_advise(fd: u32, offset: u64, length: u64, advice: u32);
        fd_allocate(fd: u32, offset: u64, length: u64);
        fd_close(fd: u32);
        fd_datasync(fd: u32);
        fd_fdstat_get(fd: u32, out: u32);
        fd_fdstat_set_flags(fd: u32, flags: u32);
        fd_fdstat_set_rights(fd: u32, rights: u64, inherited: u64);
        fd_filestat_get(fd: u32, out: u32);
        fd_filestat_set_size(fd: u32, size: u64);
        fd_filestat_set_times(fd: u32, accessed: u64, modified: u64, flags: u32);
        fd_pread(fd: u32, list: u32, count: u32, offset: u64, out: u32);
        fd_prestat_dir_name(fd: u32, out: u32, length: u32);
        fd_prestat_get(fd: u32, out: u32);
        fd_pwrite(fd: u32, list: u32, count: u32, offset: u64, out: u32);
        fd_read(fd: u32, list: u32, count: u32, out: u32);
        fd_readdir(fd: u32, into: u32, length: u32, cookie: u64, out: u32);
        fd_renumber(from: u32, to: u32);
        fd_seek(fd: u32, distance: i64, whence: u32, out: u32);
        fd_sync(fd: u32);
        fd_tell(fd: u32, out: u32);
        fd_write(fd: u32, list: u32, count: u32, out: u32);
        path_create_directory(fd: u32, path: u32, length: u32);
        path_filestat_get(fd: u32, lookup: u32, path: u32, length: u32, out: u32);
        path_filestat_set_times(fd: u32, lookup: u32, path: u32, length: u32, accessed: u64, modified: u64, flags: u32);
        path_open(fd: u32, lookup: u32, path: u32, length: u32, how: u32, rights: u64, inherited: u64, flags: u32, out: u32);
        path_readlink(fd: u32, path: u32, length: u32, into: u32, size: u32, out: u32);
        path_remove_directory(fd: u32, path: u32, length: u32);
        path_rename(fd: u32, path: u32, length: u32, new_fd: u32, new_path: u32, new_length: u32);
        path_unlink_file(fd: u32, path: u32, length: u32);
        poll_oneoff(list: u32, events: u32, count: u32, out: u32);
        proc_raise(signal: u32);
        random_get(into: u32, length: u32);
    }
    let refused = Errno::NotSupported as u32;
    let link = move |_: u32, _: u32, _: u32, _: u32, _: u32, _: u32, _: u32| refused;
    let symlink = move |_: u32, _: u32, _: u32, _: u32, _: u32| refused;
    let exit = |status: i32| wasmtime::Result::<()>::Err(Halt::Exit(status).into());
    linker.func_wrap(IMPORT_MODULE, "path_link", link)?;
    linker.func_wrap(IMPORT_MODULE, "path_symlink", symlink)?;
    linker.func_wrap(IMPORT_MODULE, "proc_exit", exit)?;
    linker.func_wrap(IMPORT_MODULE, "sched_yield", || 0u32)?;
    Ok(linker)
}

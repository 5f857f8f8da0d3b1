//! An OpenCL driver that hangs when the loader first asks it anything.

#[unsafe(no_mangle)]
extern "C" fn clGetExtensionFunctionAddress() {
    loop {
        std::thread::park();
    }
}

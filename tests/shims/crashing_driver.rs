//! An OpenCL driver that crashes when the loader first asks it anything.

#[unsafe(no_mangle)]
extern "C" fn clGetExtensionFunctionAddress() {
    std::process::abort();
}

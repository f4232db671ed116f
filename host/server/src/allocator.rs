//! Settings of the C library's allocator.

/// Turns off glibc's fast bins. It merges them at every large allocation, of which a call makes
/// two, and each thread's own cache serves the small ones anyway.
pub fn tune_allocator() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes no pointer, and holds the allocator's lock while it changes the setting.
    unsafe {
        libc::mallopt(libc::M_MXFAST, 0);
    }
}

//! Keeps the manager's memory in step with its objects.

/// Has all threads allocate from one heap. Call it before any thread starts.
///
/// glibc gives each thread a heap of its own, and memory freed in one is of no use to the others.
/// Cached objects are replaced on whichever thread is free, so over time each heap grows to hold
/// the largest share that it ever had.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "glibc's setting has no safe wrapper")]
pub(crate) fn share_between_threads() {
    // SAFETY: the call takes two integers, and no other thread is allocating.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub(crate) fn share_between_threads() {}

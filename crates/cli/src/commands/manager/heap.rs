//! Tunes glibc's allocator so that the manager's memory use follows the number of its objects.

use std::time::Duration;

const RELEASE_PERIOD: Duration = Duration::from_secs(10);

/// Makes all threads allocate from one heap. Call it before any thread starts.
///
/// glibc gives each thread a heap of its own, and memory freed in one is of no use to the others.
/// Cached objects are replaced on whichever thread is free, so over time each heap grows to hold
/// the largest share that it ever had.
pub(crate) fn share_between_threads() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[expect(unsafe_code, reason = "glibc's setting has no safe wrapper")]
    // SAFETY: the call takes two integers, and no other thread is allocating.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Periodically returns free pages to the operating system.
///
/// By itself glibc returns only the end of the heap, so the memory of a burst would stay: when
/// watches expire, many kinds are listed again at once.
pub(super) async fn release_free_pages() {
    loop {
        tokio::time::sleep(RELEASE_PERIOD).await;
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        #[expect(unsafe_code, reason = "glibc's call has no safe wrapper")]
        // SAFETY: the call takes an integer, locks the heap, and touches only free memory.
        unsafe {
            libc::malloc_trim(0);
        }
    }
}

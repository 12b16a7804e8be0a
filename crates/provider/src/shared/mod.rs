//! Caches, locks and small types that controllers share. They know nothing of the rest of the crate.

pub(crate) mod aso_metadata;
pub(crate) mod bundled_aso;
pub(crate) mod cached_read;
pub(crate) mod discovery;
pub(crate) mod external_kinds;
pub(crate) mod identity_finalizers;
pub(crate) mod listing;
pub(crate) mod locks;
pub(crate) mod pace;
pub(crate) mod regions;
pub(crate) mod scale_set_lists;
pub(crate) mod shared_reads;
pub(crate) mod startup_stagger;
pub(crate) mod weak_map;

use capz_arm::Client;

/// A client that is signed in for one subscription.
pub(crate) struct Access {
    pub(crate) client: Client,
    pub(crate) subscription: String,
    /// Changes when the credential does.
    pub(crate) fingerprint: u64,
}

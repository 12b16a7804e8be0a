//! Values that must not be printed.

use std::fmt;
use std::sync::Arc;

/// Text or bytes that `Debug` hides. It has no `Display` and no `Serialize`, so every use of the
/// value is a visible call to [`expose`](Self::expose) or [`expose_str`](Self::expose_str).
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Secret(Arc<[u8]>);

impl Secret {
    /// Wraps a string or bytes.
    pub fn new(value: impl AsRef<[u8]>) -> Self {
        Self(value.as_ref().into())
    }

    /// The value.
    pub fn expose(&self) -> &[u8] {
        &self.0
    }

    /// The value, if it is UTF-8.
    pub fn expose_str(&self) -> Option<&str> {
        str::from_utf8(&self.0).ok()
    }
}

impl<T: Into<Vec<u8>>> From<T> for Secret {
    fn from(value: T) -> Self {
        Self(value.into().into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

//! Which release of each component goes with which Kubernetes.

use std::fmt;
use std::str::FromStr;

use super::Component;

/// The cloud controller manager and the cloud node manager for each Kubernetes minor.
const CLOUD_PROVIDER: [(Minor, &str); 16] = [
    (Minor(21), "v1.0.23"),
    (Minor(22), "v1.1.27"),
    (Minor(23), "v1.23.30"),
    (Minor(24), "v1.24.22"),
    (Minor(25), "v1.25.24"),
    (Minor(26), "v1.26.22"),
    (Minor(27), "v1.27.21"),
    (Minor(28), "v1.28.14"),
    (Minor(29), "v1.29.15"),
    (Minor(30), "v1.30.15"),
    (Minor(31), "v1.31.12"),
    (Minor(32), "v1.32.17"),
    (Minor(33), "v1.33.12"),
    (Minor(34), "v1.34.9"),
    (Minor(35), "v1.35.4"),
    (Minor(36), "v1.36.0"),
];

// The drivers' versions are unrelated to Kubernetes' versions. Each of these releases is documented to
// support every minor in the table above.
const DISK_DRIVER: &str = "v1.34.5";
const FILE_DRIVER: &str = "v1.35.7";
pub(super) const PROVISIONER: &str = "csi-provisioner:v6.3.0";
pub(super) const ATTACHER: &str = "csi-attacher:v4.12.0";
pub(super) const RESIZER: &str = "csi-resizer:v2.2.0";
pub(super) const DISK_SNAPSHOTTER: &str = "csi-snapshotter:v8.6.0";
pub(super) const FILE_SNAPSHOTTER: &str = "csi-snapshotter:v8.5.0";
pub(super) const REGISTRAR: &str = "csi-node-driver-registrar:v2.17.0";
pub(super) const LIVENESS_PROBE: &str = "livenessprobe:v2.19.0";

pub(super) const REGISTRY: &str = "mcr.microsoft.com";
pub(super) const CSI_FOLDER: &str = "oss/v2/kubernetes-csi";

/// The `y` of Kubernetes `1.y.z`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Minor(pub(super) u32);

impl Minor {
    pub(super) const OLDEST: Self = CLOUD_PROVIDER[0].0;
    pub(super) const NEWEST: Self = CLOUD_PROVIDER[CLOUD_PROVIDER.len() - 1].0;

    pub(super) fn of(version: &serde_json::Value) -> Option<Self> {
        version.as_str()?.parse().ok()
    }
}

impl FromStr for Minor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        capz_api::version::parse(text)
            .filter(|version| version.major == 1)
            .and_then(|version| version.minor.try_into().ok().map(Self))
            .ok_or("give a Kubernetes version such as 1.33 or v1.33.5")
    }
}

impl fmt::Display for Minor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}", self.0)
    }
}

impl serde::Serialize for Minor {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A component's image tag. A Kubernetes newer than the table gets the last row, because the cloud
/// provider may be older than the API server but not newer.
pub(super) fn tag(component: Component, kubernetes: Minor) -> Option<&'static str> {
    let mut rows = CLOUD_PROVIDER.iter().rev();
    let (_, cloud_provider) = rows.find(|(minor, _)| *minor <= kubernetes)?;
    Some(match component {
        Component::DiskDriver => DISK_DRIVER,
        Component::FileDriver => FILE_DRIVER,
        _ => cloud_provider,
    })
}

/// The registry path of a release of the cloud provider.
pub(super) fn cloud_provider_folder(tag: &str) -> &'static str {
    match tag.parse::<Minor>() {
        Ok(minor) if minor < Minor(32) => "oss/kubernetes",
        _ => "oss/v2/kubernetes",
    }
}

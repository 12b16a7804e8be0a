//! Which build of the autoscaler runs, and where.

use capz_api::version;

use crate::names::Api;
use crate::platform::Platform;
use crate::{Provider, Settings};

const DEFAULT_REPOSITORY: &str = "registry.k8s.io/autoscaling/cluster-autoscaler";
/// The release for each Kubernetes minor, as minor and patch. Up to 1.33, the first patches cannot read
/// the references of Cluster API's v1beta2, and no release before 1.30 can.
const RELEASES: [(u64, u64); 7] = [
    (30, 7),
    (31, 5),
    (32, 7),
    (33, 6),
    (34, 5),
    (35, 2),
    (36, 1),
];
/// From this minor version on, the `clusterapi` provider ignores paused groups.
const SKIPS_PAUSED_FROM: u64 = 36;

#[derive(Clone, Debug)]
pub(crate) struct Release {
    pub(crate) namespace: String,
    pub(crate) image: String,
    pub(crate) provider: Provider,
    /// Whether the image is the Kubernetes project's build, which has no `openshift` provider.
    pub(crate) is_upstream: bool,
    /// Whether the build ignores paused groups. Assumed if its version is unknown.
    pub(crate) skips_paused: bool,
}

impl Release {
    /// `kubernetes` is the cluster's version, whose minor version the autoscaler should share.
    pub(crate) fn new(settings: &Settings, platform: Platform, kubernetes: &str) -> Self {
        let given = settings.autoscaler.clone();
        let minor =
            |text: &str| version::parse(text).and_then(|v| (v.major == 1).then_some(v.minor));
        let image = given
            .image
            .unwrap_or_else(|| default_image(minor(kubernetes)));
        let name = image.split('@').next().unwrap_or_default();
        let tagged = name.rsplit_once(':').and_then(|(_, tag)| minor(tag));
        let is_upstream = tagged.is_some() || name.starts_with(DEFAULT_REPOSITORY);
        let version = given.version.as_deref().and_then(minor).or(tagged);
        let (namespace, provider) = match (platform.has_machine_api, is_upstream) {
            (true, false) => (Api::Machine.namespace(), Provider::OpenShift),
            (true, true) => (Api::Machine.namespace(), Provider::ClusterApi),
            (false, _) => (settings.own_namespace.as_str(), Provider::ClusterApi),
        };
        Self {
            namespace: given.namespace.unwrap_or_else(|| namespace.to_owned()),
            provider: given.provider.unwrap_or(provider),
            skips_paused: version.is_none_or(|minor| minor >= SKIPS_PAUSED_FROM),
            is_upstream,
            image,
        }
    }

    /// Why this build would not start with this provider.
    pub(crate) fn mismatch(&self, platform: Platform) -> Option<String> {
        match self.provider {
            Provider::OpenShift if !platform.has_machine_api => Some(
                "the autoscaler's openshift provider needs the Machine API; give the manager --cluster-autoscaler-cloud-provider=clusterapi".to_owned(),
            ),
            Provider::OpenShift if self.is_upstream => Some(format!(
                "{} has no openshift provider; give the manager OpenShift's build in --cluster-autoscaler-image",
                self.image
            )),
            Provider::ClusterApi if platform.lacks_cluster_api => Some(
                "the autoscaler's clusterapi provider needs Cluster API; install it, or give the manager OpenShift's build in --cluster-autoscaler-image".to_owned(),
            ),
            _ => None,
        }
    }
}

/// A Kubernetes outside the table gets the nearest release, which is known to exist.
fn default_image(kubernetes: Option<u64>) -> String {
    let mut newest_first = RELEASES.into_iter().rev();
    let found = newest_first.find(|(minor, _)| kubernetes.is_none_or(|it| *minor <= it));
    let (minor, patch) = found.unwrap_or(RELEASES[0]);
    format!("{DEFAULT_REPOSITORY}:v1.{minor}.{patch}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_image_decides_the_provider_and_whether_mirrors_are_seen() {
        let platform = Platform {
            has_machine_api: true,
            ..Platform::default()
        };
        for (image, version, provider, skips_paused) in [
            (None, None, Provider::ClusterApi, false),
            (
                Some("mirror.test:5000/ca:v1.35.2@sha256:00"),
                None,
                Provider::ClusterApi,
                false,
            ),
            (
                Some("mirror.test/ca:v1.36.0"),
                None,
                Provider::ClusterApi,
                true,
            ),
            (
                Some("mirror.test:5000/ocp@sha256:00"),
                None,
                Provider::OpenShift,
                true,
            ),
            (
                Some("mirror.test/ocp:4.15"),
                Some("1.28"),
                Provider::OpenShift,
                false,
            ),
        ] {
            let mut settings = Settings::default();
            settings.autoscaler.image = image.map(str::to_owned);
            settings.autoscaler.version = version.map(str::to_owned);
            let release = Release::new(&settings, platform, "v1.34.3+build");
            assert_eq!(
                (release.provider, release.skips_paused),
                (provider, skips_paused),
                "{image:?}"
            );
            assert_eq!(release.mismatch(platform), None);
            assert!(image.is_some() || release.image.ends_with(":v1.34.5"));
        }
    }

    #[test]
    fn the_default_release_can_read_v1beta2() {
        for (kubernetes, tag) in [
            (Some(28), ":v1.30.7"),
            (Some(31), ":v1.31.5"),
            (Some(33), ":v1.33.6"),
            (Some(99), ":v1.36.1"),
            (None, ":v1.36.1"),
        ] {
            assert!(default_image(kubernetes).ends_with(tag), "{kubernetes:?}");
        }
    }
}

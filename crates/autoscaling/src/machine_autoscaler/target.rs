//! Resolves a MachineAutoscaler's `scaleTargetRef` to a node group.

use std::fmt;

use capz_api::Fault;
use capz_api::autoscaling::ScaleTarget;

use crate::names::{Api, MACHINE_SET};
use crate::platform::Platform;

const CLUSTER_API_KINDS: [&str; 3] = [MACHINE_SET, "MachineDeployment", "MachinePool"];

#[derive(Clone, Debug)]
pub(super) struct Target {
    pub(super) api: Api,
    pub(super) kind: String,
    pub(super) namespace: String,
    pub(super) name: String,
}

impl Target {
    /// `namespace` is the MachineAutoscaler's.
    pub(super) fn resolve(
        reference: &ScaleTarget,
        namespace: &str,
        platform: Platform,
    ) -> Result<Self, Fault> {
        let is_openshift = platform.has_machine_api;
        let (apis, kinds) = match (is_openshift, platform.lacks_cluster_api) {
            (true, true) => (&Api::BOTH[..1], &CLUSTER_API_KINDS[..1]),
            (true, false) => (&Api::BOTH[..], &CLUSTER_API_KINDS[..1]),
            (false, _) => (&Api::BOTH[1..], &CLUSTER_API_KINDS[..]),
        };
        let refuse = |field: &str, given: &str, known: String| {
            Fault::new(
                format!("spec.scaleTargetRef.{field}"),
                format!("{given:?} cannot be autoscaled in this cluster"),
                format!("use {known}"),
            )
        };
        let Some(&api) = apis.iter().find(|api| api.group() == reference.group()) else {
            let versions = apis.iter().map(|api| api.resource(MACHINE_SET).api_version);
            let known = Vec::from_iter(versions).join(" or ");
            return Err(refuse("apiVersion", &reference.api_version, known));
        };
        if !kinds.contains(&reference.kind.as_str()) {
            return Err(refuse("kind", &reference.kind, kinds.join(" or ")));
        }
        // Otherwise, write access to any namespace would be enough to resize the cluster.
        if is_openshift && !Api::BOTH.map(Api::namespace).contains(&namespace) {
            let remedy = format!("create it in {}", Api::Machine.namespace());
            let problem = "is not allowed to scale OpenShift's machines";
            return Err(Fault::new("metadata.namespace", problem, remedy));
        }
        let fixed_namespace = is_openshift.then_some(api.namespace());
        Ok(Self {
            api,
            kind: reference.kind.clone(),
            namespace: fixed_namespace.unwrap_or(namespace).to_owned(),
            name: reference.name.clone(),
        })
    }

    /// The two halves of a pair are one group.
    pub(super) fn is_same_group(&self, other: &Self) -> bool {
        (&self.kind, &self.name) == (&other.kind, &other.name)
            && (self.api != other.api || self.namespace == other.namespace)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

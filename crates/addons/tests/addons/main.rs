//! Tests of add-on delivery and of the upgrade check.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod delivery;
mod steps;
mod upgrades;

use capz_addons::check::{self, Question, Report};
use capz_addons::{LABEL, Objects, Workload};
use serde_json::{Value, json};

const API_SERVER: (usize, &str) = (
    1,
    "/spec/kubeadmConfigSpec/clusterConfiguration/apiServer/extraArgs",
);
const CONTROLLER: (usize, &str) = (
    1,
    "/spec/kubeadmConfigSpec/clusterConfiguration/controllerManager/extraArgs",
);
const INIT_KUBELET: (usize, &str) = (
    1,
    "/spec/kubeadmConfigSpec/initConfiguration/nodeRegistration/kubeletExtraArgs",
);
const JOIN_KUBELET: (usize, &str) = (
    1,
    "/spec/kubeadmConfigSpec/joinConfiguration/nodeRegistration/kubeletExtraArgs",
);
const WORKER: (usize, &str) = (
    3,
    "/spec/template/spec/joinConfiguration/nodeRegistration/kubeletExtraArgs",
);
const KUBELETS: [(usize, &str); 3] = [INIT_KUBELET, JOIN_KUBELET, WORKER];
const VOLUME_HANDLERS: [(usize, &str); 4] = [CONTROLLER, INIT_KUBELET, JOIN_KUBELET, WORKER];
const EVERYWHERE: [(usize, &str); 5] = [API_SERVER, CONTROLLER, INIT_KUBELET, JOIN_KUBELET, WORKER];
const AZURE_JSON: &str = "/etc/kubernetes/azure.json";

/// A Cluster, its control plane, a MachineDeployment and its template, in v1beta1; then any others.
#[derive(Clone, Debug)]
struct TestCluster(Vec<Value>);

impl TestCluster {
    fn bare(minor: u32) -> Self {
        let object = |group: &str, kind: &str, spec: Value| json!({"apiVersion": format!("{group}cluster.x-k8s.io/v1beta1"), "kind": kind, "metadata": {"name": "fern"}, "spec": spec});
        let (named, version) = (
            |kind| json!({"kind": kind, "name": "fern"}),
            format!("v1.{minor}.1"),
        );
        let machine =
            json!({"version": version, "bootstrap": {"configRef": named("KubeadmConfigTemplate")}});
        Self(vec![
            object(
                "",
                "Cluster",
                json!({
                    "clusterNetwork": {"pods": {"cidrBlocks": ["192.168.0.0/16"]}},
                    "controlPlaneRef": named("KubeadmControlPlane"),
                    "infrastructureRef": named("AzureCluster"),
                }),
            ),
            object(
                "controlplane.",
                "KubeadmControlPlane",
                json!({"version": version, "kubeadmConfigSpec": {}}),
            ),
            object(
                "",
                "MachineDeployment",
                json!({"clusterName": "fern", "template": {"spec": machine}}),
            ),
            object(
                "bootstrap.",
                "KubeadmConfigTemplate",
                json!({"template": {"spec": {}}}),
            ),
        ])
    }

    fn in_tree(minor: u32) -> Self {
        let cluster = Self::bare(minor).flag(&EVERYWHERE, "cloud-provider", "azure");
        cluster.flag(&EVERYWHERE, "cloud-config", AZURE_JSON)
    }

    fn external(minor: u32) -> Self {
        Self::bare(minor).flag(&VOLUME_HANDLERS, "cloud-provider", "external")
    }

    fn flag(mut self, places: &[(usize, &str)], name: &str, value: &str) -> Self {
        for (object, pointer) in places {
            let keys = pointer.split('/').skip(1);
            keys.fold(&mut self.0[*object], |value, key| &mut value[key])[name] = json!(value);
        }
        self
    }

    fn gates(self, places: &[(usize, &str)], gates: &str) -> Self {
        self.flag(places, "feature-gates", gates)
    }

    fn label(mut self, key: &str, value: &str) -> Self {
        self.0[0]["metadata"]["labels"][key] = json!(value);
        self
    }

    fn labelled(self) -> Self {
        self.label(LABEL, "managed")
    }

    fn option(mut self, name: &str, value: &str) -> Self {
        let key = format!("azure-addons.infrastructure.cluster.x-k8s.io/{name}");
        self.0[0]["metadata"]["annotations"][key] = json!(value);
        self
    }

    fn and(mut self, object: Value) -> Self {
        self.0.push(object);
        self
    }

    /// Converts flags to lists, so call this after [`TestCluster::flag`].
    fn in_v1beta2(mut self) -> Self {
        for (object, pointer) in EVERYWHERE {
            if let Some(flags) = self.0[object].pointer_mut(pointer) {
                let entries = flags.as_object().unwrap().iter();
                *flags = entries
                    .map(|(name, value)| json!({"name": name, "value": value}))
                    .collect();
            }
        }
        for object in &mut self.0 {
            object["apiVersion"] = json!(
                object["apiVersion"]
                    .as_str()
                    .unwrap()
                    .replace("v1beta1", "v1beta2")
            );
        }
        self
    }

    fn objects(&self) -> Objects {
        self.0.iter().cloned().collect()
    }

    fn check_with(&self, workload: Option<&Workload>, question: &Question) -> Report {
        check::check(&self.0[0], &self.objects(), workload, question).unwrap()
    }

    fn check(&self, minor: u32) -> Report {
        self.check_with(None, &to(minor))
    }
}

fn to(minor: u32) -> Question {
    Question {
        to: format!("1.{minor}").parse().unwrap(),
        from: None,
        installed: [].into(),
        no_in_tree_volumes: false,
        external: false,
    }
}

fn workload<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Workload {
    let mut workload = Workload::default();
    objects.into_iter().for_each(|object| workload.add(object));
    workload
}

fn node(name: &str, os: &str, is_waiting: bool) -> Value {
    let taint = json!({"key": "node.cloudprovider.kubernetes.io/uninitialized"});
    let spec = json!({"taints": Vec::from_iter(is_waiting.then_some(taint))});
    json!({"kind": "Node", "metadata": {"name": name, "labels": {"kubernetes.io/os": os}}, "spec": spec})
}

/// A Deployment or DaemonSet that someone else installed.
fn running(kind: &str, name: &str, image: &str) -> Value {
    let template = json!({"spec": {"containers": [{"image": image}]}});
    json!({"kind": kind, "metadata": {"namespace": "kube-system", "name": name}, "spec": {"template": template}})
}

/// Formats each break like `1.23 DriverMissing`.
fn breaks(report: &Report) -> Vec<String> {
    Vec::from_iter(
        report
            .breaks
            .iter()
            .map(|found| format!("{} {}", found.version, found.code)),
    )
}

fn titles(report: &Report) -> Vec<&str> {
    Vec::from_iter(report.steps.iter().map(|step| &*step.title))
}

//! What the management cluster knows about one Cluster's cloud provider.

use capz_api::names::label::CONTROL_PLANE;
use capz_json::{items, text};
use serde_json::Value;

use super::foreign::ForeignAddons;
use super::kubeadm::{self, Flags};
use super::objects::{kind_and_name, label, name, title};
use super::{Minor, Objects};

/// Where older releases of Cluster API keep the configuration that a joining Machine was made with.
const JOINED_WITH: &str = "controlplane.cluster.x-k8s.io/kubeadm-cluster-configuration";
const MASK_SIZES: [&str; 3] = [
    "node-cidr-mask-size",
    "node-cidr-mask-size-ipv4",
    "node-cidr-mask-size-ipv6",
];

/// What the management cluster says about a Cluster, for choosing and configuring the cloud provider
/// and CSI drivers that are installed in it.
#[derive(Clone, Debug)]
pub struct Facts {
    /// Whether a machine template or a pool asks for Windows. [`Facts::of`] leaves it false: the
    /// controller sets it from those objects, and the command line from `--windows`.
    pub has_windows: bool,
    /// The version of the oldest API server. The cloud provider must not be newer.
    pub(super) kubernetes: Option<Minor>,
    pub(super) is_kubeadm: bool,
    /// Whether the control plane's spec gives the controller manager `--cloud-provider=azure`.
    pub(super) wants_in_tree: bool,
    /// The control plane's Machines that were made with the in-tree provider.
    pub(super) in_tree_machines: Vec<String>,
    pub(super) foreign: ForeignAddons,
    /// The load balancer of Services is named after this, so a migration must not change it.
    pub(super) cluster_name: String,
    pub(super) pod_ranges: String,
    /// Whether kube-controller-manager assigns pod CIDRs to Nodes.
    pub(super) controller_manager_allocates: bool,
    /// The controller manager's `--configure-cloud-routes`, or `None` if it is not given. `None` counts
    /// as true, so only `Some(false)` turns routes off. Our own `cloud-routes` option overrides it.
    pub(super) cloud_routes: Option<bool>,
    /// The controller manager's `--node-cidr-mask-size*` flags, with their values.
    pub(super) mask_sizes: Vec<String>,
    pub(super) endpoint: Option<(String, u64)>,
}

impl Facts {
    /// `objects` holds the control plane, its Machines and their configurations, and the add-ons.
    pub fn of(cluster: &Value, objects: &Objects) -> Self {
        let spec = &cluster["spec"];
        let reference = &spec["controlPlaneRef"];
        let control_plane = objects.get(reference).unwrap_or(&Value::Null);
        let configuration = &kubeadm::spec(control_plane)["clusterConfiguration"];
        let flags = Flags::of_controller_manager(configuration);
        let machines = || control_plane_machines(cluster, objects);

        let declared = [&control_plane["spec"], &spec["topology"]];
        let declared = declared.iter().find_map(|it| Minor::of(&it["version"]));
        let running = machines().filter_map(|machine| Minor::of(&machine["spec"]["version"]));
        let configured_name = configuration["clusterName"].as_str();
        let cluster_name = flags.get("cluster-name").or(configured_name);
        let blocks = items(&spec["clusterNetwork"]["pods"]["cidrBlocks"]).map(text);
        let pod_subnet = match configuration["networking"]["podSubnet"].as_str() {
            Some(subnet) => subnet.to_owned(),
            None => Vec::from_iter(blocks).join(","),
        };
        let in_tree = machines().filter(|machine| is_in_tree(machine, objects));
        let mask_size = |flag: &&str| Some(format!("--{flag}={}", flags.get(flag)?));
        let endpoint = &spec["controlPlaneEndpoint"];
        let host = endpoint["host"].as_str().filter(|host| !host.is_empty());
        Self {
            has_windows: false,
            kubernetes: running.min().or(declared),
            is_kubeadm: reference["kind"] == "KubeadmControlPlane",
            wants_in_tree: flags.is_in_tree(),
            in_tree_machines: in_tree.map(title).collect(),
            foreign: ForeignAddons::on(cluster, objects),
            cluster_name: cluster_name.unwrap_or(name(cluster)).to_owned(),
            // kubeadm turns allocation on whenever it is given a pod range.
            controller_manager_allocates: (flags.switch("allocate-node-cidrs"))
                .unwrap_or(!pod_subnet.is_empty()),
            pod_ranges: flags.get("cluster-cidr").map_or(pod_subnet, str::to_owned),
            cloud_routes: flags.switch("configure-cloud-routes"),
            mask_sizes: MASK_SIZES.iter().filter_map(mask_size).collect(),
            endpoint: host.map(str::to_owned).zip(endpoint["port"].as_u64()),
        }
    }

    /// Takes `served`, the version that the workload cluster's API server reports, if neither the
    /// control plane's Machines, its spec nor the Cluster's topology names one.
    pub fn fall_back_on(&mut self, served: &str) {
        self.kubernetes = self.kubernetes.or(served.parse().ok());
    }
}

/// The kinds and names of the kubeadm objects that [`Facts::of`] would look for.
pub fn kubeadm_references(cluster: &Value, objects: &Objects) -> Vec<(String, String)> {
    let configs = control_plane_machines(cluster, objects)
        .map(|machine| &machine["spec"]["bootstrap"]["configRef"]);
    (configs.chain([&cluster["spec"]["controlPlaneRef"]]))
        .map(kind_and_name)
        .filter(|(kind, _)| kind == "KubeadmConfig" || kind == "KubeadmControlPlane")
        .collect()
}

fn control_plane_machines<'a>(
    cluster: &'a Value,
    objects: &'a Objects,
) -> impl Iterator<Item = &'a Value> {
    objects.of_kind("Machine").filter(move |machine| {
        machine["spec"]["clusterName"] == name(cluster) && label(machine, CONTROL_PLANE).is_some()
    })
}

fn is_in_tree(machine: &Value, objects: &Objects) -> bool {
    let config = objects.get(&machine["spec"]["bootstrap"]["configRef"]);
    let config = config.map_or(&Value::Null, kubeadm::spec);
    let annotated = text(&machine["metadata"]["annotations"][JOINED_WITH]);
    let annotated: Value = serde_json::from_str(annotated).unwrap_or_default();
    let kubelet = |stage: &str| Flags(&config[stage]["nodeRegistration"]["kubeletExtraArgs"]);
    // The kubelet's flag is the last resort, for a Machine that has lost both other records.
    let records = [
        Flags::of_controller_manager(&annotated),
        Flags::of_controller_manager(&config["clusterConfiguration"]),
        kubelet("joinConfiguration"),
        kubelet("initConfiguration"),
    ];
    let first_set = records.into_iter().find(|flags| flags.provider().is_some());
    first_set.is_some_and(Flags::is_in_tree)
}

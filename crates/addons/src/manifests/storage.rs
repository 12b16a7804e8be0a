//! The Azure Disk and Azure File CSI drivers, and a StorageClass for each.

use serde_json::{Value, json};

use super::access::{self, EDIT, EVENTS, LEADER_ELECTION, READ, Rule};
use super::pods::{self, Volume};
use super::{NAMESPACE, Target, with};
use crate::Component;
use crate::versions::{
    ATTACHER, CSI_FOLDER, DISK_SNAPSHOTTER, FILE_SNAPSHOTTER, LIVENESS_PROBE, PROVISIONER,
    REGISTRAR, RESIZER,
};
use crate::workload::DEFAULT_CLASS;

const STORAGE: &str = "storage.k8s.io";
const SNAPSHOTS: &str = "snapshot.storage.k8s.io";
const SOCKET: &str = "/csi/csi.sock";
const KUBELET: &str = "/var/lib/kubelet";
/// azcopy, which clones file shares, would otherwise size itself by the host and not by its container.
const AZCOPY_LIMITS: [(&str, &str); 3] = [
    ("AZCOPY_CONCURRENCY_VALUE", "10"),
    ("AZCOPY_CONCURRENT_FILES", "20"),
    ("AZCOPY_BUFFER_GB", "1"),
];

/// The settings that differ between the two drivers. Flags are separated by spaces.
struct Driver {
    component: Component,
    /// The short name, used in the names of its workloads and its executable.
    short: &'static str,
    /// Each controller sidecar's image, and its flags beyond the common ones.
    sidecars: &'static [(&'static str, &'static str)],
    controller_flags: &'static str,
    node_flags: &'static str,
    controller_rules: &'static [Rule],
    node_rules: &'static [Rule],
    /// The host port of the controller's health check. The node plug-in uses the next port.
    port: u16,
}

const DISK: Driver = Driver {
    component: Component::DiskDriver,
    short: "azuredisk",
    sidecars: &[
        (
            PROVISIONER,
            "--timeout=30s --extra-create-metadata=true --strict-topology=true",
        ),
        (ATTACHER, "--timeout=1200s --worker-threads=500"),
        (
            DISK_SNAPSHOTTER,
            "--timeout=1200s --extra-create-metadata=true",
        ),
        (RESIZER, "--timeout=240s --handle-volume-inuse-error=false"),
    ],
    controller_flags: "--disable-avset-nodes=false --allow-empty-cloud-config=false",
    node_flags: "--allow-empty-cloud-config=true --enable-perf-optimization=true",
    controller_rules: &[
        (STORAGE, "volumeattachments", "update patch"),
        (STORAGE, "volumeattachments/status", "patch"),
    ],
    node_rules: &[
        ("", "nodes", "get patch"),
        (STORAGE, "csinodes", "get"),
        (STORAGE, "volumeattachments", READ),
    ],
    port: 29602,
};

const FILE: Driver = Driver {
    component: Component::FileDriver,
    short: "azurefile",
    sidecars: &[
        (PROVISIONER, "--timeout=1200s --extra-create-metadata=true"),
        (FILE_SNAPSHOTTER, ""),
        (RESIZER, "--timeout=120s --handle-volume-inuse-error=false"),
    ],
    controller_flags: "",
    node_flags: "",
    // The controller stores the key of each storage account that it creates in a Secret.
    controller_rules: &[("", "secrets", "create")],
    node_rules: &[
        ("", "nodes pods", "get"),
        ("node.k8s.io", "runtimeclasses", "get list"),
    ],
    port: 29612,
};

const CONTROLLER_RULES: &[Rule] = &[
    (
        "",
        "persistentvolumes",
        "get list watch create update patch delete",
    ),
    ("", "persistentvolumeclaims", "get list watch update"),
    ("", "persistentvolumeclaims/status", "update patch"),
    ("", "nodes pods", READ),
    ("", "secrets", "get list"),
    (
        STORAGE,
        "storageclasses csinodes volumeattachments volumeattributesclasses",
        READ,
    ),
    (SNAPSHOTS, "volumesnapshotclasses", READ),
    (SNAPSHOTS, "volumesnapshots volumesnapshotcontents", EDIT),
    (SNAPSHOTS, "volumesnapshotcontents/status", "update patch"),
    LEADER_ELECTION,
];

pub(super) fn driver(component: Component, target: &Target) -> Vec<Value> {
    let is_disk = component == DISK.component;
    let driver = if is_disk { DISK } else { FILE };
    let [controller, node] =
        ["controller", "node"].map(|part| format!("csi-{}-{part}", driver.short));
    let controller_rules = [CONTROLLER_RULES, driver.controller_rules, &EVENTS];
    let node_rules = [&[("", "secrets", "get")], driver.node_rules];
    let mut objects = access::account(&controller, &controller_rules);
    objects.extend(access::account(&node, &node_rules));
    objects.push(driver.registration());
    let pod = driver.controller(target);
    objects.push(pods::controller(&controller, 1, target, pod));
    objects.push(pods::linux_agent(&node, driver.linux_node(target)));
    if target.windows {
        let pod = driver.windows_node(target);
        objects.push(pods::windows_agent(&format!("{node}-win"), &node, pod));
    }
    objects
}

impl Driver {
    fn name(&self) -> &'static str {
        self.component.driver().unwrap_or_default()
    }

    fn is_disk(&self) -> bool {
        self.component == Component::DiskDriver
    }

    fn registration(&self) -> Value {
        let spec = match self.is_disk() {
            true => {
                json!({"attachRequired": true, "podInfoOnMount": false, "fsGroupPolicy": "File"})
            }
            false => json!({
                "attachRequired": false,
                "podInfoOnMount": true,
                "fsGroupPolicy": "ReadWriteOnceWithFSType",
                "volumeLifecycleModes": ["Persistent", "Ephemeral"],
                "requiresRepublish": true,
                "tokenRequests": [{"audience": "api://AzureADTokenExchange", "expirationSeconds": 3600}],
            }),
        };
        json!({"apiVersion": format!("{STORAGE}/v1"), "kind": "CSIDriver", "metadata": {"name": self.name()}, "spec": spec})
    }

    fn controller(&self, target: &Target) -> Value {
        let mut volumes = vec![Volume::scratch("socket", "/csi"), Volume::cloud_config()];
        let mut env = vec![pods::node_name()];
        if !self.is_disk() {
            volumes.push(Volume::scratch("azcopy", "/root/.azcopy"));
            env.extend(AZCOPY_LIMITS.map(|(name, value)| json!({"name": name, "value": value})));
        }
        let socket = &volumes[..1];
        let elected = format!("--leader-election --leader-election-namespace={NAMESPACE}");
        let specific = json!({"env": env, "livenessProbe": pods::liveness("HTTP", self.port), "volumeMounts": pods::mounts(&volumes)});
        let plugin = self.plugin(target, &format!("unix://{SOCKET}"), self.controller_flags);
        let mut containers = vec![with(plugin, specific), health(target, self.port, socket)];
        for (image, flags) in self.sidecars {
            let flags = format!("{elected} {flags}");
            containers.push(sidecar(target, image, &flags, socket));
        }
        json!({"containers": containers, "volumes": pods::sources(&volumes)})
    }

    fn linux_node(&self, target: &Target) -> Value {
        let folder = format!("{KUBELET}/plugins/{}", self.name());
        let registry = format!("{KUBELET}/plugins_registry");
        let mut volumes = vec![
            Volume::host_at("registration", "/registration", &registry),
            Volume::host_at("socket", "/csi", &folder),
            Volume::host("kubelet", KUBELET).shared(),
            Volume::cloud_config(),
            Volume::host("devices", "/dev"),
        ];
        if self.is_disk() {
            volumes.push(Volume::host("scsi", "/sys/bus/scsi/devices"));
            volumes.push(Volume::host("classes", "/sys/class"));
        }
        let flags = format!("--nodeid=$(KUBE_NODE_NAME) {}", self.node_flags);
        let plugin = self.plugin(target, &format!("unix://{SOCKET}"), &flags);
        let specific = json!({
            "securityContext": {"privileged": true},
            "lifecycle": self.lifecycle("/azurediskplugin"),
            "livenessProbe": pods::liveness("HTTP", self.port + 1),
            "volumeMounts": pods::mounts(&volumes[1..]),
        });
        let registered = format!("--kubelet-registration-path={folder}/csi.sock");
        let containers = [
            with(plugin, specific),
            health(target, self.port + 1, &volumes[1..2]),
            sidecar(target, REGISTRAR, &registered, &volumes[..2]),
        ];
        json!({"containers": containers, "volumes": pods::sources(&volumes)})
    }

    /// A host process sees the host's files, so nothing is mounted.
    fn windows_node(&self, target: &Target) -> Value {
        let folder = format!(r"C:\var\lib\kubelet\plugins\{}", self.name());
        let endpoint = format!(r"unix://{folder}\csi.sock");
        let image = target.component_image(CSI_FOLDER, self.component) + "-windows-hp";
        let mut flags = "--nodeid=$(KUBE_NODE_NAME) --enable-windows-host-process=true".to_owned();
        if self.is_disk() {
            flags += " --allow-empty-cloud-config=true";
        }
        let program = format!("{}plugin.exe", self.short);
        let lifecycle = self.lifecycle(&format!("/{program}"));
        let plugin = json!({"image": image, "command": [program], "lifecycle": lifecycle});
        let registrar = json!({
            "command": ["csi-node-driver-registrar.exe"],
            "args": [
                format!("--csi-address={endpoint}"),
                format!(r"--kubelet-registration-path={folder}\csi.sock"),
                r"--plugin-registration-path=C:\var\lib\kubelet\plugins_registry\",
            ],
            "volumeMounts": null,
        });
        let make_folder = format!("New-Item -Force -ItemType Directory -Path '{folder}'");
        json!({
            "initContainers": [{"name": "socket-folder", "image": image, "command": ["powershell.exe", "-Command", make_folder]}],
            "containers": [
                with(self.plugin(target, &endpoint, &flags), plugin),
                with(sidecar(target, REGISTRAR, "", &[]), registrar),
            ],
        })
    }

    /// On a Node that is being drained, the disk plug-in stays until the Node's disks are detached.
    fn lifecycle(&self, program: &str) -> Option<Value> {
        let hook = json!({"preStop": {"exec": {"command": [program, "--pre-stop-hook=true"]}}});
        self.is_disk().then_some(hook)
    }

    fn plugin(&self, target: &Target, endpoint: &str, flags: &str) -> Value {
        let args = format!("--endpoint={endpoint} --v=2 {flags}");
        json!({
            "name": self.short,
            "image": target.component_image(CSI_FOLDER, self.component),
            "args": Vec::from_iter(args.split_whitespace()),
            "env": [pods::node_name()],
            "resources": pods::resources("10m", "20Mi", "1Gi"),
        })
    }
}

fn health(target: &Target, port: u16, socket: &[Volume]) -> Value {
    let flags = format!("--http-endpoint=localhost:{port} --probe-timeout=10s");
    sidecar(target, LIVENESS_PROBE, &flags, socket)
}

fn sidecar(target: &Target, image: &str, flags: &str, volumes: &[Volume]) -> Value {
    let args = format!("--csi-address={SOCKET} --v=2 {flags}");
    json!({
        "name": image.split(':').next(),
        "image": target.image(CSI_FOLDER, image),
        "args": Vec::from_iter(args.split_whitespace()),
        "resources": pods::resources("10m", "20Mi", "500Mi"),
        "securityContext": {"capabilities": {"drop": ["ALL"]}},
        "volumeMounts": pods::mounts(volumes),
    })
}

/// A StorageClass's parameters are immutable, so changing these would need a new class name.
pub(crate) fn storage_class(driver: Component, may_be_default: bool) -> Value {
    let specific = match driver == DISK.component {
        true => json!({
            "metadata": {"name": "managed-csi", "annotations": {DEFAULT_CLASS: may_be_default.to_string()}},
            "parameters": {"skuName": "StandardSSD_LRS"},
            "volumeBindingMode": "WaitForFirstConsumer",
        }),
        false => json!({
            "metadata": {"name": "azurefile-csi"},
            "parameters": {"skuName": "Premium_LRS"},
            "volumeBindingMode": "Immediate",
            "mountOptions": ["dir_mode=0777", "file_mode=0777", "mfsymlinks", "cache=strict", "nosharesock", "actimeo=30", "nobrl"],
        }),
    };
    let common = json!({
        "apiVersion": format!("{STORAGE}/v1"),
        "kind": "StorageClass",
        "provisioner": driver.driver(),
        "reclaimPolicy": "Delete",
        "allowVolumeExpansion": true,
    });
    with(common, specific)
}

//! Which objects a cluster gets, and what its condition says.

use capz_addons::{Delivery, Facts, Reason, Status};

use super::*;

const CCM: &str = "cloud-controller-manager";
const CNM: &str = "cloud-node-manager";

struct Delivered {
    delivery: Delivery,
    facts: Facts,
}

impl TestCluster {
    fn facts(&self) -> Facts {
        Facts::of(&self.0[0], &self.objects())
    }

    fn deliver(&self, present: &[Value]) -> Delivered {
        let facts = self.facts();
        let delivery = Delivery::of(&self.0[0], &facts, &workload(present)).unwrap();
        Delivered { delivery, facts }
    }

    fn machine(self, name: &str, minor: u32, provider: &str) -> Self {
        let metadata = json!({"name": name, "labels": {"cluster.x-k8s.io/control-plane": ""}});
        let bootstrap = json!({"configRef": {"kind": "KubeadmConfig", "name": name}});
        let spec = json!({"clusterName": "fern", "version": format!("v1.{minor}.0"), "bootstrap": bootstrap});
        let flags = json!({"controllerManager": {"extraArgs": [{"name": "cloud-provider", "value": provider}]}});
        self.and(json!({"kind": "Machine", "metadata": metadata, "spec": spec}))
            .and(json!({"kind": "KubeadmConfig", "metadata": metadata, "spec": {"clusterConfiguration": flags}}))
    }
}

impl Delivered {
    fn all(&self) -> Vec<Value> {
        self.delivery.objects().cloned().collect()
    }

    fn get(&self, name: &str) -> &Value {
        let found = self
            .delivery
            .objects()
            .find(|object| object["metadata"]["name"] == name);
        found.unwrap_or(&Value::Null)
    }

    fn container(&self, name: &str) -> &Value {
        &self.get(name)["spec"]["template"]["spec"]["containers"][0]
    }

    fn components(&self) -> String {
        Vec::from_iter(self.delivery.content("1").into_keys())
            .join(" ")
            .replace(".yaml", "")
    }

    fn status(&self, present: &[Value]) -> Status {
        self.delivery.status(&self.facts, &workload(present))
    }
}

#[test]
fn versions_follow_the_oldest_api_server() {
    let image = |cluster: TestCluster| {
        cluster.deliver(&[]).container(CCM)["image"]
            .as_str()
            .unwrap()
            .replace("azure-cloud-controller-manager", "")
    };
    assert_eq!(
        image(TestCluster::external(22)),
        "mcr.microsoft.com/oss/kubernetes/:v1.1.27"
    );
    assert_eq!(
        image(TestCluster::external(32)),
        "mcr.microsoft.com/oss/v2/kubernetes/:v1.32.17"
    );
    let rolling = TestCluster::external(32)
        .machine("old", 31, "external")
        .machine("new", 32, "external");
    assert_eq!(image(rolling), "mcr.microsoft.com/oss/kubernetes/:v1.31.12");
    assert_eq!(
        image(TestCluster::external(32).option(CCM, "v1.31.14")),
        "mcr.microsoft.com/oss/kubernetes/:v1.31.14"
    );

    let future = TestCluster::external(38).deliver(&[]);
    assert!(
        future.container(CNM)["image"]
            .as_str()
            .unwrap()
            .ends_with(":v1.36.0")
    );
    assert!(
        future
            .status(&future.all())
            .message
            .contains("Kubernetes 1.38 is unknown")
    );
    let ancient = TestCluster::external(20);
    let fault = Delivery::of(&ancient.0[0], &ancient.facts(), &Workload::default()).unwrap_err();
    assert!(fault.problem.contains("1.20 is unknown"));
}

#[test]
fn components_can_be_turned_off_and_the_registry_replaced() {
    let cluster = TestCluster::external(33)
        .option("file-driver", "disabled")
        .option("registry", "mirror.test:5000/mcr");
    let delivered = cluster.deliver(&[node("w", "windows", false)]);
    assert_eq!(
        delivered.components(),
        "cloud-controller-manager cloud-node-manager disk-driver storage-classes"
    );
    assert!(delivered.get("azurefile-csi").is_null());
    let text = json!(delivered.all()).to_string();
    assert_eq!(
        text.matches("\"image\":").count(),
        text.matches("\"image\":\"mirror.test:5000/mcr/oss/")
            .count()
    );
}

#[test]
fn a_wrong_setting_is_refused_by_name() {
    for (name, value) in [
        ("disk-drivers", "disabled"),
        ("disk-driver", "off"),
        ("disk-driver", "v1.2.3\n"),
        ("storage-classes", "v1.2.3"),
        ("registry", "https://mirror.test"),
        ("registry", ""),
        ("cloud-routes", "no"),
    ] {
        let cluster = TestCluster::external(33).option(name, value);
        let fault =
            Delivery::of(&cluster.0[0], &cluster.facts(), &Workload::default()).unwrap_err();
        assert!(fault.field.ends_with(&format!("/{name}")), "{fault}");
    }
}

#[test]
fn the_controllers_flags_come_from_the_cluster_with_one_allocator() {
    let flags = |cluster: TestCluster| {
        let delivered = cluster.deliver(&[]);
        let flags = delivered.container(CCM)["args"]
            .as_array()
            .unwrap()
            .iter()
            .map(|flag| flag.as_str().unwrap());
        Vec::from_iter(flags.filter(|flag| {
            ["cluster", "cidr", "routes"]
                .iter()
                .any(|word| flag.contains(word))
        }))
        .join(" ")
    };
    let cluster = TestCluster::external(33);
    assert_eq!(
        flags(cluster.clone()),
        "--cluster-name=fern --allocate-node-cidrs=false --configure-cloud-routes=true --cluster-cidr=192.168.0.0/16"
    );
    let settings = [
        ("allocate-node-cidrs", "false"),
        ("cluster-name", "$(old)"),
        ("cluster-cidr", "10.0.0.0/8,fd00::/58"),
        ("node-cidr-mask-size-ipv4", "25"),
        ("configure-cloud-routes", "false"),
    ];
    let tuned = settings
        .iter()
        .fold(cluster.clone(), |cluster, (name, value)| {
            cluster.flag(&[CONTROLLER], name, value)
        });
    assert_eq!(
        flags(tuned),
        "--cluster-name=$$(old) --allocate-node-cidrs=true --configure-cloud-routes=false --cluster-cidr=10.0.0.0/8,fd00::/58 --node-cidr-mask-size-ipv4=25"
    );
    assert!(flags(cluster.clone().option("cloud-routes", "false")).contains("routes=false"));
    let mut rangeless = cluster;
    rangeless.0[0]["spec"]["clusterNetwork"] = Value::Null;
    assert_eq!(
        flags(rangeless),
        "--cluster-name=fern --allocate-node-cidrs=false --configure-cloud-routes=false"
    );
}

#[test]
fn the_controller_never_runs_beside_an_in_tree_one() {
    let container = json!({"name": "kube-controller-manager", "command": ["kube-controller-manager", "--cloud-provider=azure"]});
    let pod =
        json!({"kind": "Pod", "metadata": {"name": "kcm"}, "spec": {"containers": [container]}});
    let mut joined = TestCluster::external(28).machine("old", 28, "external");
    joined.0[4]["metadata"]["annotations"]["controlplane.cluster.x-k8s.io/kubeadm-cluster-configuration"] =
        json!(r#"{"controllerManager":{"extraArgs":{"cloud-provider":"azure"}}}"#);
    let ours = TestCluster::external(28).deliver(&[]).all();
    for (cluster, present, reason) in [
        (TestCluster::in_tree(28), vec![], Reason::Installed),
        (
            TestCluster::external(28).machine("old", 28, "azure"),
            vec![],
            Reason::WaitingForInTreeProvider,
        ),
        (joined, vec![], Reason::WaitingForInTreeProvider),
        (
            TestCluster::external(28),
            vec![pod],
            Reason::WaitingForInTreeProvider,
        ),
    ] {
        let delivered = cluster.deliver(&present);
        assert_eq!(
            delivered.components(),
            "cloud-node-manager disk-driver file-driver storage-classes"
        );
        assert_eq!(
            delivered
                .status(&[delivered.all(), present.clone()].concat())
                .reason,
            reason
        );
        let reverted = cluster.deliver(&[ours.clone(), present].concat());
        assert_eq!(reverted.get(CCM)["spec"]["replicas"], 0);
    }
}

#[test]
fn what_someone_else_installed_is_left_alone() {
    let cluster = TestCluster::external(33);
    let bare_pod = json!({"kind": "Pod", "metadata": {"name": CCM}, "spec": {}});
    for (present, left_out) in [
        (bare_pod, CCM),
        (
            running(
                "Deployment",
                "renamed",
                "mirror.test/azure-cloud-controller-manager@sha256:0",
            ),
            CCM,
        ),
        (running("DaemonSet", CNM, "own-build"), CNM),
        (
            json!({"kind": "CSIDriver", "metadata": {"name": "disk.csi.azure.com"}}),
            "disk-driver",
        ),
        (
            running("DaemonSet", "files", "mirror.test/azurefile-csi:v1"),
            "file-driver",
        ),
    ] {
        let components = cluster.deliver(&[present]).components();
        assert!(
            !components.contains(left_out) && components.split(' ').count() == 4,
            "{components}"
        );
    }

    let delivers_beside_a_lease = |present: &[Value]| {
        let mut workload = workload(present);
        workload.lease_is_held = true;
        let delivery = Delivery::of(&cluster.0[0], &cluster.facts(), &workload).unwrap();
        delivery
            .objects()
            .any(|object| object["metadata"]["name"] == CCM)
    };
    assert!(!delivers_beside_a_lease(&[]));
    assert!(
        delivers_beside_a_lease(&cluster.deliver(&[]).all()),
        "the holder is our own"
    );
}

#[test]
fn what_someone_else_is_about_to_install_is_left_alone() {
    let named = |kind: &str, spec: Value| json!({"kind": kind, "metadata": {"name": "theirs"}, "spec": spec});
    let selector =
        json!({"matchExpressions": [{"key": "cloud", "operator": "In", "values": ["azure"]}]});
    let manifests = "kind: ConfigMap\n---\nkind: CSIDriver\nmetadata: {name: file.csi.azure.com}\n";
    let cluster = TestCluster::external(33)
        .and(named("HelmChartProxy", json!({"clusterSelector": selector, "chartName": "cloud-provider-azure"})))
        .and(named("ClusterResourceSet", json!({"clusterSelector": selector, "resources": [{"kind": "ConfigMap", "name": "theirs"}]})))
        .and(json!({"kind": "ConfigMap", "metadata": {"name": "theirs"}, "data": {"a": manifests}}));
    assert_eq!(
        cluster.deliver(&[]).components().split(' ').count(),
        5,
        "neither selects it"
    );

    let cluster = cluster.label("cloud", "azure");
    let delivered = cluster.deliver(&[]);
    assert_eq!(delivered.components(), "disk-driver storage-classes");
    let status = delivered.status(&delivered.all());
    assert_eq!(
        (status.reason, &*status.message),
        (
            Reason::NotInstalled,
            "cloud-controller-manager is left to HelmChartProxy theirs, and is not there"
        )
    );
    let release = named(
        "HelmReleaseProxy",
        json!({"clusterRef": {"name": "fern"}, "chartName": "azuredisk-csi-driver"}),
    );
    assert_eq!(cluster.and(release).deliver(&[]).components(), "");
}

#[test]
fn the_users_storage_classes_take_precedence() {
    const DEFAULT: &str = "storageclass.kubernetes.io/is-default-class";
    let cluster = TestCluster::external(33);
    let ours = cluster.deliver(&[]).all();
    assert_eq!(
        cluster.deliver(&ours).get("managed-csi")["metadata"]["annotations"][DEFAULT],
        "true"
    );
    let theirs = json!({"kind": "StorageClass", "metadata": {"name": "azurefile-csi", "annotations": {DEFAULT: "true"}}});
    let delivered = cluster.deliver(&[theirs]);
    assert_eq!(
        delivered.get("managed-csi")["metadata"]["annotations"][DEFAULT],
        "false"
    );
    assert!(delivered.get("azurefile-csi").is_null());
}

#[test]
fn windows_gets_agents_once_it_has_nodes_and_keeps_them() {
    let cluster = TestCluster::external(33);
    let agents = |present: &[Value]| {
        cluster
            .deliver(present)
            .all()
            .iter()
            .filter(|object| object["kind"] == "DaemonSet")
            .count()
    };
    let windows = [node("w", "windows", true)];
    assert_eq!((agents(&[]), agents(&windows)), (3, 6));
    assert_eq!(agents(&cluster.deliver(&windows).all()), 6);
}

#[test]
fn the_status_says_what_is_missing_stale_or_down() {
    let delivered = TestCluster::external(33).deliver(&[]);
    assert_eq!(delivered.status(&[]).reason, Reason::Delivering);
    let stale = delivered.status(&TestCluster::external(32).deliver(&[]).all());
    assert!(
        stale
            .message
            .ends_with("apply Deployment cloud-controller-manager, DaemonSet cloud-node-manager")
    );
    let mut present = delivered.all();
    assert_eq!(delivered.status(&present).reason, Reason::Installed);
    present
        .iter_mut()
        .for_each(|object| object["status"] = json!({"replicas": 1}));
    assert_eq!(delivered.status(&present).reason, Reason::NotRunning);
}

#[test]
fn an_unlabelled_cluster_is_warned_only_when_its_nodes_wait() {
    let reason = |cluster: TestCluster, present: &[Value]| {
        Status::of_unmanaged(&cluster.facts(), &workload(present)).reason
    };
    assert_eq!(
        reason(TestCluster::external(33), &[node("a", "linux", true)]),
        Reason::NodesWaiting
    );
    assert_eq!(
        reason(TestCluster::external(33), &[node("a", "linux", false)]),
        Reason::NotInstalled
    );
    assert_eq!(
        reason(TestCluster::in_tree(28), &[node("a", "linux", false)]),
        Reason::NotManaged
    );
    let linux_only = TestCluster::external(33).deliver(&[]).all();
    let with = |node| [linux_only.clone(), vec![node]].concat();
    assert_eq!(
        reason(TestCluster::external(33), &with(node("a", "linux", true))),
        Reason::NotManaged
    );
    assert_eq!(
        reason(TestCluster::external(33), &with(node("w", "windows", true))),
        Reason::NodesWaiting
    );
}

#[test]
fn the_cloud_controller_finds_the_hosts_certificates_on_every_distribution() {
    let delivered = TestCluster::external(34).labelled().deliver(&[]);
    let mounts = delivered.container(CCM)["volumeMounts"].as_array().unwrap();
    for path in ["/etc/ssl", "/usr/share/ca-certificates", "/etc/pki"] {
        let mount = mounts.iter().find(|mount| mount["mountPath"] == path);
        assert_eq!(mount.unwrap()["readOnly"], true, "{path}");
    }
}

#[test]
fn the_disk_plugin_outlasts_a_drain_and_azcopy_is_limited() {
    let windows = [node("w", "windows", false)];
    let delivered = TestCluster::external(34).labelled().deliver(&windows);
    let variables = |name: &str| {
        let env = delivered.container(name)["env"].as_array().unwrap().iter();
        Vec::from_iter(env.map(|variable| variable["name"].as_str().unwrap()))
    };
    for (name, program) in [
        ("csi-azuredisk-node", "/azurediskplugin"),
        ("csi-azuredisk-node-win", "/azurediskplugin.exe"),
    ] {
        let hook = &delivered.container(name)["lifecycle"]["preStop"]["exec"];
        assert_eq!(hook["command"], json!([program, "--pre-stop-hook=true"]));
        assert_eq!(variables(name), ["KUBE_NODE_NAME"]);
    }
    assert!(delivered.container("csi-azurefile-node")["lifecycle"].is_null());
    assert_eq!(
        variables("csi-azurefile-controller")[1..],
        [
            "AZCOPY_CONCURRENCY_VALUE",
            "AZCOPY_CONCURRENT_FILES",
            "AZCOPY_BUFFER_GB"
        ]
    );
}

#[test]
fn what_is_left_out_or_guessed_is_noted() {
    let notes = |cluster: TestCluster| {
        let Delivered { delivery, facts } = cluster.labelled().deliver(&[]);
        delivery.notes(&facts).join("; ")
    };
    assert_eq!(notes(TestCluster::external(34)), "");
    assert!(notes(TestCluster::in_tree(28)).starts_with("cloud-controller-manager is held back"));
    assert!(notes(TestCluster::external(99)).starts_with("Kubernetes 1.99 is unknown"));
}

use capz_api::admission::Needs;
use capz_api::infrastructure::parse;

use super::*;

const KIND: Kind = Kind::ManagedMachinePool;
const PREFIX: &str = "nodePublicIPPrefixID: '@/Microsoft.Network/publicIPPrefixes/p'";
const DELETING: &str = "deletionTimestamp: '2026-01-01T00:00:00Z'";

#[test]
fn values_must_suit_aks() {
    let ports =
        |range: &str| format!("linuxOSConfig: {{sysctls: {{netIpv4IPLocalPortRange: '{range}'}}}}");
    let bad_ports = "spec.linuxOSConfig.sysctls.netIpv4IPLocalPortRange: not a port range";
    #[rustfmt::skip]
    assert_creations(KIND, &[
        ("name: abcdefghijk1", ACCEPTED),
        ("name: abcdefghijk12", "spec.name: at most 12"),
        ("name: 1pool", "spec.name: starting with a letter"),
        ("name: pool-a", "spec.name: not a pool name"),
        ("name: windows, osType: Windows", "spec.name: at most 6"),
        ("mode: null", "spec.mode: one of System, User"),
        ("mode: System, osType: Windows", "spec.osType: must be Linux"),
        ("mode: System, scaleSetPriority: Spot", "spec.scaleSetPriority: cannot be Spot"),
        ("sku: ''", "spec.sku: is required"),
        ("maxPods: 9", "spec.maxPods: 10 to 250"),
        ("osDiskSizeGB: 4096", "spec.osDiskSizeGB: 0 to 2048"),
        ("availabilityZones: [1]", "spec.availabilityZones[0]: in quotes"),
        ("nodeLabels: {example.com/a: '', b: c}", ACCEPTED),
        ("nodeLabels: {kubernetes.azure.com/a: b}", "spec.nodeLabels.kubernetes.azure.com/a: reserved"),
        ("nodeLabels: {a: b c}", "spec.nodeLabels.a: not a valid value"),
        ("taints: [{key: 'a=b', value: '', effect: NoSchedule}]", "spec.taints[0]: not a valid key"),
        ("scaling: {minSize: 0, maxSize: 3}", ACCEPTED),
        ("scaling: {minSize: 0, maxSize: 3}, mode: System", "spec.scaling.minSize: from 1 to 1000"),
        ("scaling: {minSize: 4, maxSize: 3}", "spec.scaling.maxSize: from 4 to 1000"),
        ("scaling: {minSize: 4}", "spec.scaling.maxSize: is required"),
        ("spotMaxPrice: -1", ACCEPTED),
        ("spotMaxPrice: 50m", ACCEPTED),
        ("spotMaxPrice: 0.05", "spec.spotMaxPrice: put a fraction in quotes"),
        ("spotMaxPrice: '-2'", "spec.spotMaxPrice: not a price"),
        ("subnetName: a", "spec.subnetName: 2 to 80"),
        (&format!("{PREFIX}, enableNodePublicIP: true"), ACCEPTED),
        (PREFIX, "spec.nodePublicIPPrefixID: needs enableNodePublicIP"),
        ("nodePublicIPPrefixID: p, enableNodePublicIP: true", "spec.nodePublicIPPrefixID: not the ID"),
        ("kubeletConfig: {cpuCfsQuotaPeriod: 1s}", "spec.kubeletConfig.cpuCfsQuotaPeriod: like 100ms"),
        ("kubeletConfig: {imageGcLowThreshold: 80, imageGcHighThreshold: 70}", "spec.kubeletConfig.imageGcLowThreshold: above imageGcHighThreshold"),
        ("kubeletConfig: {allowedUnsafeSysctls: ['net.*', 'kernel.shm*', kernel.sem, vm.swappiness]}", "spec.kubeletConfig.allowedUnsafeSysctls[3]: not a sysctl"),
        ("linuxOSConfig: {swapFileSizeMB: 100}", "spec.linuxOSConfig.swapFileSizeMB: failSwapOn"),
        ("linuxOSConfig: {swapFileSizeMB: 100}, kubeletConfig: {failSwapOn: false}", ACCEPTED),
        ("linuxOSConfig: {sysctls: {netIpv4TCPkeepaliveIntvl: 5}}", "spec.linuxOSConfig.sysctls.netIpv4TCPkeepaliveIntvl: from 10 to 75"),
        (&ports("1024 65000"), ACCEPTED),
        (&ports("1023 65000"), bad_ports),
        (&ports("50000 40000"), bad_ports),
        (&ports("40000"), bad_ports),
        ("asoManagedClustersAgentPoolPatches: ['3']", "spec.asoManagedClustersAgentPoolPatches[0]: must be an object"),
    ]);
    assert_creations(
        Kind::ManagedMachinePoolTemplate,
        &[(
            "subnetName: a, maxPods: 9",
            "spec.template.spec.maxPods: 10 to 250",
        )],
    );
}

#[test]
fn node_settings_are_immutable() {
    for (field, value) in [
        ("name", "other"),
        ("sku", "Standard_D4s_v3"),
        ("osType", "Windows"),
        ("osDiskType", "Ephemeral"),
        ("osDiskSizeGB", "64"),
        ("availabilityZones", "['1']"),
        ("maxPods", "30"),
        ("scaleSetPriority", "Spot"),
        ("enableUltraSSD", "true"),
        ("enableNodePublicIP", "true"),
        ("kubeletDiskType", "OS"),
        ("kubeletConfig", "{podMaxPids: 100}"),
        ("linuxOSConfig", "{transparentHugePageEnabled: never}"),
    ] {
        assert_updates(
            KIND,
            &[(
                "",
                &format!("{field}: {value}"),
                &format!("spec.{field}: cannot change"),
            )],
        );
    }
    #[rustfmt::skip]
    assert_updates(KIND, &[
        ("", "mode: System, nodeLabels: {a: b}, scaling: {minSize: 1, maxSize: 2}, providerIDList: [a]", ACCEPTED),
        ("", "nodeLabels: {kubernetes.azure.com/a: b}", "spec.nodeLabels.kubernetes.azure.com/a: reserved"),
        ("availabilityZones: ['1', '2']", "availabilityZones: ['2', '1']", ACCEPTED),
        ("enableNodePublicIP: true", PREFIX, "spec.nodePublicIPPrefixID: cannot change"),
        ("", "subnetName: aa, enableFIPS: false, enableEncryptionAtHost: false", ACCEPTED),
        ("subnetName: aa", "subnetName: bb", "spec.subnetName: cannot change"),
        ("enableFIPS: true", "enableFIPS: null", "spec.enableFIPS: cannot change"),
        ("enableEncryptionAtHost: false", "enableEncryptionAtHost: true", "spec.enableEncryptionAtHost: cannot change"),
    ]);
}

fn pool(spec: &str, metadata: &str) -> Value {
    let patch = format!("metadata: {{labels: {{cluster.x-k8s.io/cluster-name: oak}}, {metadata}}}");
    defaulted(patched(object(KIND, spec), &patch), None)
}

fn context(cluster: Option<&str>, pools: &[&Value]) -> Context {
    let cluster = cluster.map(|metadata| yaml(&format!("metadata: {{name: oak, {metadata}}}")));
    Context {
        cluster: cluster.map(|cluster| parse(&cluster).expect("a Cluster")),
        pools: pools
            .iter()
            .map(|pool| parse(pool).expect("a pool"))
            .collect(),
        ..Context::default()
    }
}

#[test]
fn the_last_system_pool_stays_while_its_cluster_does() {
    let refused = "spec.mode: last system pool of Cluster oak";
    let last = pool("mode: System", "");
    let demoted = pool("mode: User", "");
    for (cluster, other, expected) in [
        (Some(""), pool("mode: User", "name: b"), refused),
        (Some(""), pool("mode: System", "name: b"), ACCEPTED),
        (
            Some(""),
            pool("mode: System", &format!("name: b, {DELETING}")),
            refused,
        ),
        (Some(DELETING), pool("mode: User", "name: b"), ACCEPTED),
        (None, pool("mode: User", "name: b"), ACCEPTED),
    ] {
        let context = context(cluster, &[&last, &other]);
        for change in [
            Change::Delete(&last),
            Change::Update {
                old: &last,
                new: &demoted,
            },
        ] {
            assert_eq!(
                admission::needs(change),
                Needs {
                    cluster: Some("oak"),
                    pools: Some("oak"),
                    machine_pools: matches!(change, Change::Delete(_)),
                }
            );
            assert_faults(
                &admission::validate(change, &context),
                expected,
                &format!("{change:?}"),
            );
        }
    }
}

#[test]
fn other_deletions_pass() {
    let moved = pool(
        "mode: System",
        "annotations: {clusterctl.cluster.x-k8s.io/delete-for-move: ''}",
    );
    for pool in [
        moved,
        pool("mode: System", DELETING),
        pool("mode: User", ""),
    ] {
        assert_eq!(
            admission::validate(Change::Delete(&pool), &context(Some(""), &[&pool])),
            []
        );
    }
    assert_eq!(
        admission::needs(Change::Delete(&pool("mode: User", ""))).pools,
        None
    );
}

#[test]
fn a_cluster_has_at_most_a_hundred_pools_and_each_can_be_renamed() {
    let pools = Vec::from_iter(
        (0..100).map(|number| pool(&format!("name: p{number}"), &format!("name: old{number}"))),
    );
    let pools = Vec::from_iter(&pools);
    let new = pool("name: another", "");
    assert_eq!(admission::needs(Change::Create(&new)).pools, Some("oak"));
    assert_eq!(create(new.clone(), &context(None, &pools[1..])), []);
    assert_faults(
        &create(new, &context(None, &pools)),
        "spec.name: the 100 pools that AKS allows",
        "full",
    );
    assert_eq!(create(pool("name: p7", ""), &context(None, &pools)), []);
}

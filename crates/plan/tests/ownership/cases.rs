//! Single decisions, for what the random worlds do not hold.

use capz_api::names::tag;
use capz_arm_types::ArmId;
use capz_plan::ownership::contents::{Inventory, OwnedResources};
use capz_plan::ownership::deletion::{Deletion, MachineDeletion, Node, Spared};
use capz_plan::ownership::types::parent_list;
use capz_plan::ownership::{
    Basis, Claim, ClusterId, Evidence, Ownership, OwnershipRecord, is_adopted,
};
use serde_json::{Value, json};

const GROUP: &str = "/subscriptions/s/resourceGroups/g";

fn id(rest: &str) -> ArmId {
    let text = if rest.is_empty() {
        GROUP.to_owned()
    } else {
        format!("{GROUP}/providers/Microsoft.{rest}")
    };
    text.parse().unwrap()
}

fn fern() -> ClusterId {
    ClusterId::new("team", "fern")
}

fn tags(cluster: Option<&str>) -> Value {
    json!({tag::ownership("fern"): "owned", tag::CLUSTER: cluster})
}

fn decide(
    id: &ArmId,
    record: &OwnershipRecord,
    parent: Option<Basis>,
    observed: Value,
) -> (Ownership, OwnershipRecord) {
    let claim = Claim {
        generated_by: Some(fern()),
        ..Claim::default()
    };
    let parent = parent.map(OwnershipRecord::from);
    Evidence {
        id,
        claim: &claim,
        record,
        parent: parent.as_ref(),
        earlier_claim: None,
    }
    .decide(&observed)
}

#[test]
fn upstreams_tag_counts_unless_ours_names_another_namespace() {
    let aks = id("ContainerService/managedClusters/fern");
    let of = |cluster| {
        decide(
            &aks,
            &Basis::Unknown.into(),
            None,
            json!({"tags": tags(cluster)}),
        )
        .0
    };
    assert_eq!(of(None), Ownership::Ours);
    assert_eq!(of(Some("team/fern")), Ownership::Ours);
    assert_eq!(
        of(Some("other/fern")),
        Ownership::Foreign(Some("Cluster other/fern".to_owned()))
    );
}

#[test]
fn removing_the_tag_releases_a_container_and_nothing_else() {
    let of = |rest| decide(&id(rest), &Basis::Created.into(), None, json!({"tags": {}})).0;
    assert_eq!(of(""), Ownership::Released);
    assert_eq!(of("Network/virtualNetworks/n"), Ownership::Released);
    assert_eq!(of("ContainerService/managedClusters/fern"), Ownership::Ours);
}

#[test]
fn another_resource_under_the_name_of_ours_is_not_ours() {
    let balancer = id("Network/loadBalancers/fern");
    let with_guid = |guid: &str, tags| json!({"tags": tags, "properties": {"resourceGuid": guid}});
    let (_, record) = decide(
        &balancer,
        &Basis::Creating.into(),
        None,
        with_guid("1", tags(None)),
    );
    assert_eq!(
        decide(&balancer, &record, None, with_guid("1", json!({}))).0,
        Ownership::Ours
    );
    assert_eq!(
        decide(&balancer, &record, None, with_guid("2", json!({}))).0,
        Ownership::Foreign(None)
    );
}

#[test]
fn a_child_without_tags_follows_its_parent_only_where_we_have_no_history() {
    let pool = id("ContainerService/managedClusters/fern/agentPools/gpu");
    let under = |parent| decide(&pool, &Basis::Unknown.into(), Some(parent), json!({})).0;
    assert_eq!(under(Basis::Tagged), Ownership::Ours);
    assert_eq!(under(Basis::Adopted), Ownership::Ours);
    assert_eq!(under(Basis::Created), Ownership::Foreign(None));
    assert_eq!(under(Basis::Foreign), Ownership::Foreign(None));
}

#[test]
fn an_adoption_names_its_resources() {
    let balancer = id("Network/loadBalancers/fern");
    assert!(is_adopted(
        Some("bastionHosts/b, LOADBALANCERS/fern"),
        &balancer
    ));
    assert!(is_adopted(Some(balancer.as_str()), &balancer));
    assert!(!is_adopted(Some("true"), &balancer));
    assert!(!is_adopted(Some("publicIPAddresses/fern"), &balancer));
}

#[test]
fn each_resource_has_a_list_that_confirms_its_absence() {
    let collection =
        |rest| parent_list(&id(rest)).map(|list| (list.parent.name().to_owned(), list.collection));
    let pair = |parent: &str, collection: &str| Some((parent.to_owned(), collection.to_owned()));
    assert_eq!(collection(""), pair("s", "resourceGroups"));
    assert_eq!(
        collection("Compute/disks/d"),
        pair("g", "providers/Microsoft.Compute/disks")
    );
    assert_eq!(
        collection("Network/virtualNetworks/n/subnets/a"),
        pair("n", "subnets")
    );
}

/// The inventory of a self-managed cluster's group that holds these resources.
fn listed(is_own_group: bool, items: &[(&str, Value)]) -> Inventory {
    let known = is_own_group.then(|| id("")).into_iter().collect();
    let owned_resources = OwnedResources {
        cluster: Some(fern()),
        known,
        workload_group: Some(id("")),
        ..OwnedResources::default()
    };
    let all = Vec::from_iter(items.iter().map(|(rest, fields)| {
        let mut item = fields.clone();
        item["id"] = json!(id(rest));
        item
    }));
    let mut inventory = Inventory::new(owned_resources, [&id("")]);
    while let Some(query) = inventory.next_query() {
        let is_meant = |item: &&Value| match query.collection {
            None => item["id"] == json!(query.id),
            Some("resources") => true,
            Some(_) => item["id"].as_str().unwrap().contains("virtualMachines"),
        };
        inventory.answered(
            &query,
            &Vec::from_iter(all.iter().filter(is_meant).cloned()),
        );
    }
    inventory
}

/// The tags are those that cloud-provider-azure and its disk driver write.
fn workload() -> Vec<(&'static str, Value)> {
    vec![
        (
            "Network/publicIPAddresses/fern-a1",
            json!({"tags": {"k8s-azure-cluster-name": "fern"}}),
        ),
        ("Network/loadBalancers/fern-internal", json!({})),
        (
            "Compute/disks/pvc-1",
            json!({"tags": {"k8s-azure-created-by": "kubernetes-azure-dd"}}),
        ),
    ]
}

fn ours(inventory: &Inventory) -> Vec<&str> {
    inventory
        .all()
        .filter(|id| inventory.is_ours(id))
        .map(ArmId::name)
        .collect()
}

#[test]
fn what_a_cloud_provider_made_is_the_clusters_only_if_no_other_could_have_made_it() {
    assert_eq!(
        ours(&listed(true, &workload())),
        ["pvc-1", "fern-internal", "fern-a1"]
    );
    let mut shared = workload();
    shared.push(("Compute/virtualMachineScaleSets/theirs", json!({})));
    assert_eq!(ours(&listed(true, &shared)), ["fern-internal", "fern-a1"]);
    assert_eq!(ours(&listed(false, &workload())), ["fern-a1"]);
}

#[test]
fn the_internal_load_balancer_is_named_after_our_outbound_one() {
    let with =
        |frontend: &str| json!({"properties": {"frontendIPConfigurations": [{"name": frontend}]}});
    let of_service = with("a6fa51dd37f1b4b6684ca279c0a55f02");
    let balancers = [
        ("Network/loadBalancers/out", json!({"tags": tags(None)})),
        ("Network/loadBalancers/out-internal", of_service.clone()),
        ("Network/loadBalancers/server", json!({"tags": tags(None)})),
        // A person may choose such a name too.
        ("Network/loadBalancers/server-internal", with("database")),
        ("Network/loadBalancers/theirs", json!({})),
        ("Network/loadBalancers/theirs-internal", of_service),
    ];
    assert_eq!(
        ours(&listed(true, &balancers)),
        ["out", "out-internal", "server"]
    );
}

#[test]
fn in_anothers_group_a_load_balancer_is_the_clusters_if_all_its_frontends_are_for_services() {
    const SERVICE: &str = "a6fa51dd37f1b4b6684ca279c0a55f02";
    for (name, frontends, is_ours) in [
        ("fern", vec![SERVICE], true),
        (
            "fern-internal",
            vec![SERVICE, "a02ac99628b3847ecad0c9ef75580eaf-IPv6"],
            true,
        ),
        ("fern", vec![SERVICE, "database"], false),
        ("fern", vec![], false),
        ("oak", vec![SERVICE], false),
    ] {
        let frontends = Vec::from_iter(frontends.iter().map(|name| json!({"name": name})));
        let body = json!({"properties": {"frontendIPConfigurations": frontends}});
        let inventory = listed(false, &[(&format!("Network/loadBalancers/{name}"), body)]);
        assert_eq!(ours(&inventory) == [name], is_ours, "{name} {frontends:?}");
    }
}

#[test]
fn a_machine_brings_its_own_disks_but_not_one_that_was_attached_to_it() {
    let disk = |name: &str, option| json!({"createOption": option, "managedDisk": {"id": id(&format!("Compute/disks/{name}"))}});
    let storage =
        json!({"osDisk": disk("os", "FromImage"), "dataDisks": [disk("theirs", "Attach")]});
    let attached = json!({"managedBy": id("Compute/virtualMachines/m")});
    let inventory = listed(
        true,
        &[
            (
                "Compute/virtualMachines/m",
                json!({"tags": tags(None), "properties": {"storageProfile": storage}}),
            ),
            ("Compute/disks/os", attached.clone()),
            ("Compute/disks/theirs", attached),
        ],
    );
    assert_eq!(ours(&inventory), ["os", "m"]);
}

#[test]
fn a_copy_of_the_groups_tags_proves_nothing() {
    let mut copied = tags(Some("team/fern"));
    copied["Name"] = json!("g");
    assert_eq!(
        ours(&listed(
            true,
            &[("Sql/servers/orders", json!({"tags": copied}))]
        )),
        [""; 0]
    );
}

fn node(id: ArmId, uses: &[&ArmId]) -> Node {
    Node {
        id,
        spared: None,
        uses: uses.iter().copied().cloned().collect(),
    }
}

#[test]
fn a_group_is_spared_if_its_list_fails_or_lacks_what_we_have_just_read() {
    let (group, network) = (id(""), id("Network/virtualNetworks/n"));
    for fails in [true, false] {
        let mut inventory = Inventory::new(OwnedResources::default(), [&group, &network]);
        while let Some(query) = inventory.next_query() {
            match query.collection {
                Some(_) if fails => inventory.failed(&query),
                Some(_) => inventory.answered(&query, &[]),
                None => inventory.answered(&query, &[json!({"id": query.id})]),
            }
        }
        let nodes = [node(group.clone(), &[]), node(network.clone(), &[])];
        let deletion = Deletion::plan(&nodes, &inventory);
        assert_eq!(deletion.spared(&group), Some(&Spared::Unlisted));
        assert_eq!(deletion.next(&nodes), [&network]);
    }
}

#[test]
fn a_group_takes_its_contents_with_it_and_goes_before_a_network_elsewhere() {
    let network: ArmId =
        "/subscriptions/s/resourceGroups/net/providers/Microsoft.Network/virtualNetworks/n"
            .parse()
            .unwrap();
    let (group, aks, subnet) = (
        id(""),
        id("ContainerService/managedClusters/c"),
        network.child("subnets", "a").unwrap(),
    );
    let nodes = [
        node(group.clone(), &[]),
        node(aks.clone(), &[&subnet]),
        node(network.clone(), &[]),
        node(subnet, &[]),
    ];
    let deletion = Deletion::plan(&nodes, &Inventory::default());
    assert_eq!(deletion.goes_with(&nodes, &aks), Some(&group));
    assert_eq!(deletion.next(&nodes), [&group]);
    assert_eq!(deletion.next(&nodes[2..]), [&network]);
    assert_eq!(
        deletion.of_machines(&nodes, &group, &network),
        MachineDeletion::Separately
    );
    assert_eq!(
        deletion.of_machines(&nodes[..2], &group, &network),
        MachineDeletion::WithGroup
    );
}

#[test]
fn a_kept_pool_keeps_its_cluster_and_all_that_needs() {
    let [aks, subnet, endpoint] = [
        "ContainerService/managedClusters/c",
        "Network/virtualNetworks/n/subnets/a",
        "Network/privateEndpoints/e",
    ]
    .map(id);
    let pool = Node {
        spared: Some(Spared::Protected("MachinePool p".to_owned())),
        ..node(aks.child("agentPools", "p").unwrap(), &[])
    };
    let nodes = [
        node(id(""), &[]),
        node(subnet.parent().unwrap(), &[]),
        node(subnet.clone(), &[]),
        node(aks, &[&subnet]),
        pool,
        node(endpoint.clone(), &[&subnet]),
    ];
    assert_eq!(
        Deletion::plan(&nodes, &Inventory::default()).next(&nodes),
        [&endpoint]
    );
}

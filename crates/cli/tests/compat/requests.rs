//! What we send to Azure for a self-managed cluster, against what upstream sent for the same template.

use std::collections::{BTreeMap, BTreeSet};

use capz::manifests::{Manifests, Variables};
use capz_harness::{CLUSTER, World};
use capz_simulator::{Call, Filter};
use serde_json::{Value, json};

use crate::reference;

const FLAVOURS: [&str; 11] = [
    "aad",
    "azure-bastion",
    "default",
    "dual-stack",
    "ephemeral",
    "flatcar",
    "ipv6",
    "machinepool",
    "nvidia-gpu",
    "private",
    "windows",
];
const SUBSCRIPTION: &str = "5d1c7a30-4b8e-4f62-9a17-c3e0b6d24f01";
/// The path suffixes of values that differ for each cluster. Cluster API picks the zone.
const DRAWN: [&str; 6] = [
    "/capz-rs_cluster",
    "-control-plane-*?api-version=2024-03-01 /zones/0",
    "/customData",
    "/adminPassword",
    "/keyData",
    "/capz-custom-data-hash",
];

/// A URL with its API version, and a body.
type Put = (String, Value);
type Lines = BTreeMap<String, usize>;

/// The template of a flavour, and the name that upstream's cluster had.
fn input(flavour: &str) -> (String, String) {
    let suffix = format!("-{flavour}").replace("-default", "");
    (
        format!("cluster-template{suffix}.yaml"),
        format!("demo{suffix}"),
    )
}

/// Upstream's PUTs in their order, without the repeats of a DNS record.
fn upstreams(flavour: &str) -> Vec<Put> {
    let log = std::fs::read_to_string(reference(&format!("requests/{flavour}.jsonl"))).unwrap();
    let mut puts = Vec::new();
    for line in log.lines() {
        let mut request: Value = serde_json::from_str(line).unwrap();
        let put = (
            request["url"].as_str().unwrap().to_owned(),
            request["request"].take(),
        );
        if !puts.contains(&put) {
            puts.push(put);
        }
    }
    puts
}

fn replaced(puts: Vec<Put>, old: &str, new: &str) -> Vec<Put> {
    serde_json::from_str(&json!(puts).to_string().replace(old, new)).unwrap()
}

/// A line for each URL and each value, with how often it occurs. Machines lose their random endings.
fn lines(mut puts: Vec<Put>) -> Lines {
    fn walk(path: String, value: &Value, lines: &mut Lines) {
        match value {
            Value::Object(fields) if !fields.is_empty() => {
                (fields.iter()).for_each(|(key, it)| walk(format!("{path}/{key}"), it, lines));
            }
            Value::Array(items) if !items.is_empty() => {
                (items.iter().enumerate())
                    .for_each(|(at, it)| walk(format!("{path}/{at}"), it, lines));
            }
            _ if DRAWN.iter().any(|end| path.ends_with(end)) => {
                *lines.entry(path).or_default() += 1
            }
            _ => *lines.entry(format!("{path} = {value}")).or_default() += 1,
        }
    }
    let machines = puts.iter().filter_map(|(url, _)| {
        Some(
            url.split_once("/virtualMachines/")?
                .1
                .split(['/', '?'])
                .next()?
                .to_owned(),
        )
    });
    for name in Vec::from_iter(machines) {
        let stems = ["-control-plane-", "-md-0-", "-wind-"].into_iter();
        let mut ends = stems.filter_map(|stem| Some(name.find(stem)? + stem.len()));
        puts = replaced(puts, &name, &format!("{}*", &name[..ends.next().unwrap()]));
    }
    let mut lines = BTreeMap::new();
    for (url, body) in puts {
        walk(format!("{url} "), &body, &mut lines);
    }
    lines
}

/// Upstream's lines with the two differences that we intend: our tag beside its ownership tag, and
/// SSH from the cluster's network only.
fn amended(theirs: Lines) -> Lines {
    let mut lines = Lines::new();
    for (mut line, count) in theirs.clone() {
        if let Some((url, _)) =
            line.split_once(" /tags/sigs.k8s.io_cluster-api-provider-azure_cluster_")
        {
            lines.insert(format!("{url} /tags/capz-rs_cluster"), count);
        }
        if let Some(rule) = line.strip_suffix(r#"/sourceAddressPrefix = "*""#)
            && theirs.contains_key(&format!(r#"{rule}/description = "Allow SSH""#))
        {
            line = format!(r#"{rule}/sourceAddressPrefix = "VirtualNetwork""#);
        }
        lines.insert(
            line.replace("Allow SSH", "Allow SSH from the virtual network"),
            count,
        );
    }
    lines
}

/// Both sides must have the same resources and the same values: none missing, and none added.
fn assert_same(flavour: &str, ours: Lines, theirs: Lines) {
    let theirs = amended(theirs);
    let only = |one: &Lines, other: &Lines| {
        let unmatched = one
            .iter()
            .filter(|(line, count)| other.get(*line) != Some(count));
        Vec::from_iter(unmatched.map(|(line, count)| format!("{count} × {line}")))
    };
    let (added, missing) = (only(&ours, &theirs), only(&theirs, &ours));
    assert!(
        added.is_empty() && missing.is_empty(),
        "{flavour}\nonly ours: {added:#?}\nonly upstream's: {missing:#?}"
    );
    println!("{flavour}: {} values agree", ours.values().sum::<usize>());
}

#[test]
fn every_template_plans_to_what_upstream_sent() {
    let files = reference("requests").read_dir().unwrap();
    // The others are the AKS cluster's and the description.
    assert_eq!(files.count(), FLAVOURS.len() + 2);
    for flavour in FLAVOURS {
        let (template, cluster) = input(flavour);
        let mut variables = Variables::default();
        variables.load(&reference("templates/example.env")).unwrap();
        variables.extend([("CLUSTER_NAME", cluster)]);
        let manifests = Manifests::read(&[reference("templates").join(template)], variables);
        let plan = manifests.unwrap().plan(None).unwrap();
        let puts = plan.resources.into_iter().flat_map(|resource| {
            let url = format!("{}?api-version={}", resource.id, resource.api_version);
            std::iter::repeat_n((url, resource.body), resource.count.unwrap_or(1) as usize)
        });
        assert_same(flavour, lines(puts.collect()), lines(upstreams(flavour)));
    }
}

/// Compares all PUTs so far for `cluster`, which is `fern` or `fern-<flavour>`, with upstream's.
/// It may have another number of workers.
pub(crate) async fn assert_sent_what_upstream_did(world: &World, flavour: &str, cluster: &str) {
    let filter = Filter::under(world.group(cluster)).call(Call::Put);
    let sent = world.requests(filter).await.into_iter();
    let ours = Vec::from_iter(sent.map(|put| (put.url, put.body)));
    let urls = BTreeSet::from_iter(ours.iter().map(|(url, _)| url));
    assert_eq!(
        urls.len(),
        ours.len(),
        "{cluster} had something written twice"
    );
    let theirs = upstreams(flavour);
    // It holds a hash of the subscription and the group.
    let label = |puts: &[Put]| {
        let pointer = "/properties/dnsSettings/domainNameLabel";
        let label = puts
            .iter()
            .find_map(|(_, body)| body.pointer(pointer)?.as_str());
        label.unwrap_or("no label").to_owned()
    };
    let labels = (label(&ours), label(&theirs));
    let ours = replaced(ours, &labels.0, &labels.1);
    let ours = replaced(ours, &world.subscription, SUBSCRIPTION);
    let ours = replaced(ours, cluster, &input(flavour).1);
    let once = |puts| lines(puts).into_keys().map(|line| (line, 1)).collect();
    assert_same(flavour, once(ours), once(theirs));
}

/// Nothing but Azure's resources is carried over, so there is no record of what was applied.
#[tokio::test]
async fn infrastructure_that_upstream_built_is_taken_over_without_a_write() {
    let world = World::new().await;
    let puts = replaced(upstreams("private"), SUBSCRIPTION, &world.subscription);
    let puts = replaced(puts, "demo-private", CLUSTER).into_iter();
    for (url, body) in puts.take_while(|(url, _)| !url.contains("/inboundNatRules/")) {
        let id = url.split('?').next().unwrap();
        world.azure.put(id, body).await.unwrap();
    }
    let mut objects = crate::upstream_template(&world, "cluster-template-private.yaml", &[]);
    let kinds = ["Cluster", "AzureCluster", "AzureClusterIdentity"];
    (objects.0).retain(|object| kinds.iter().any(|kind| object["kind"] == *kind));
    let without_machines = json!({"spec": {"controlPlaneRef": null}});
    world
        .apply(objects.edit("Cluster", CLUSTER, without_machines))
        .await;

    world.until_ready("AzureCluster", CLUSTER).await;
    world.until_idle().await;
    assert_eq!(world.writes().await, [""; 0]);
    world.delete_cluster(CLUSTER).await;
    assert_eq!(world.writes().await, ["DELETE resourceGroups/fern"]);
}

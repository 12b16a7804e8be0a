//! A sample of the planner's random worlds, against the real API server.

use std::collections::{BTreeMap, BTreeSet};

use capz_harness::{AksApi, Objects, World, is_ready};
use capz_simulator::Injected;
use serde_json::{Value, json};

use super::losses::{renamed_pool, restore_from_backup};
use super::neighbours::self_managed;
use super::script::{Api, Foreign, Ids, Place, Script, Spec, Step};
use super::{CONTROL_PLANE, POLICY};

/// `CAPZ_TEST_WORLDS=10..50` runs others.
#[tokio::test]
async fn no_world_harms_another_or_leaves_anything_unnamed() {
    let range = std::env::var("CAPZ_TEST_WORLDS").unwrap_or("0..2".to_owned());
    let (first, end) = range.split_once("..").unwrap();
    for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
        let script = Script::draw(seed);
        println!("world {seed}: {script:?}");
        Run::new(&script).await.through(&script.steps).await;
    }
}

struct Run {
    world: World,
    namespaces: [World<()>; 2],
    clusters: Vec<Spec>,
    living: BTreeSet<usize>,
    /// The clusters that have been ready, and so must stay ready.
    ready: BTreeSet<usize>,
    /// Other teams' resources, each with the number of the last request before its creation.
    foreign: BTreeMap<String, u64>,
    restrained: Vec<String>,
    renamed: BTreeSet<usize>,
    denials: Vec<Injected>,
}

fn range(place: Place) -> String {
    format!("10.{}.0.0/16", place.subnet)
}

fn aks_api(spec: &Spec) -> Option<AksApi> {
    match spec.api {
        Api::Managed => Some(AksApi::Managed),
        Api::Embedded => Some(AksApi::Embedded),
        Api::SelfManaged => None,
    }
}

fn manifests(world: &World<()>, spec: &Spec) -> Objects {
    let Spec {
        name, group, place, ..
    } = *spec;
    let subnet = format!("s{}", place.subnet);
    let Some(api) = aks_api(spec) else {
        let subnets = json!([{"name": subnet, "role": "cluster", "cidrBlocks": [range(place)]}]);
        let network = json!({"vnet": {"name": place.network, "resourceGroup": place.group}, "subnets": subnets});
        let worker = format!("{name}-{}", spec.namespace);
        return self_managed(
            world,
            name,
            &worker,
            json!({"resourceGroup": group, "networkSpec": network}),
        );
    };
    let mut objects = world.template_with(
        api.template(),
        &[("CLUSTER_NAME", name), ("AZURE_RESOURCE_GROUP", group)],
    );
    if api == AksApi::Managed {
        let network = json!({"name": place.network, "resourceGroup": place.group, "cidrBlock": "10.0.0.0/8", "subnet": {"name": subnet, "cidrBlock": range(place)}});
        return objects.set(CONTROL_PLANE, name, json!({"virtualNetwork": network}));
    }
    let resources = &mut objects.find("AzureASOManagedCluster", name)["spec"]["resources"];
    let embedded = |kind: &str, object: &str, spec: Value| {
        let mut resource = resources[0].clone();
        let api_version = (kind != "ResourceGroup").then_some("network.azure.com/v1api20240301");
        json_patch::merge(
            &mut resource,
            &json!({"kind": kind, "metadata": {"name": object}}),
        );
        resource["apiVersion"] = api_version.map_or(resource["apiVersion"].clone(), Value::from);
        resource["spec"] = spec;
        resource
    };
    let (home, network) = (
        if place.group == group {
            name.to_owned()
        } else {
            format!("{name}-net")
        },
        format!("{name}-vnet"),
    );
    let mut all = vec![embedded(
        "ResourceGroup",
        name,
        json!({"azureName": group, "location": "westeurope"}),
    )];
    all.extend((home != name).then(|| {
        embedded(
            "ResourceGroup",
            &home,
            json!({"azureName": place.group, "location": "westeurope"}),
        )
    }));
    let space = json!({"addressPrefixes": ["10.0.0.0/8"]});
    all.push(embedded("VirtualNetwork", &network, json!({"azureName": place.network, "owner": {"name": home}, "location": "westeurope", "addressSpace": space})));
    all.push(embedded(
        "VirtualNetworksSubnet",
        &format!("{name}-nodes"),
        json!({"azureName": subnet, "owner": {"name": network}, "addressPrefix": range(place)}),
    ));
    *resources = json!(all);
    let in_subnet = json!({"vnetSubnetReference": {"group": "network.azure.com", "kind": "VirtualNetworksSubnet", "name": format!("{name}-nodes")}});
    let objects = objects.set(
        api.control_plane(),
        name,
        json!({"networkProfile": {"serviceCidr": "172.20.0.0/16", "dnsServiceIP": "172.20.0.10"}}),
    );
    ["system", "apps"].iter().fold(objects, |objects, pool| {
        objects.set(api.pool(), &format!("{name}-{pool}"), in_subnet.clone())
    })
}

impl Run {
    async fn new(script: &Script) -> Self {
        let world = World::with_neighbours("5s").await;
        world.provide(&world.group("theirs"), json!({})).await;
        Self {
            namespaces: [world.view(), world.neighbour().await],
            world,
            clusters: script.clusters.clone(),
            living: BTreeSet::new(),
            ready: BTreeSet::new(),
            foreign: BTreeMap::new(),
            restrained: Vec::new(),
            renamed: BTreeSet::new(),
            denials: Vec::new(),
        }
    }

    fn ids(&self) -> Ids<'_> {
        Ids {
            subscription: &self.world.subscription,
        }
    }

    async fn through(mut self, steps: &[Step]) {
        for step in steps {
            println!("{step:?}");
            self.take(*step).await;
            self.check().await;
        }
        let [first, second] = &self.namespaces;
        let named =
            (first.notes("ResourceSpared").await + "\n" + &second.notes("ResourceSpared").await)
                .to_lowercase();
        for id in self.world.resources().await {
            let is_foreign = id.contains("/theirs")
                || self.foreign.keys().any(|it| it.eq_ignore_ascii_case(&id));
            let is_whole = matches!(id.matches('/').count(), 4 | 8) && !id.contains("/MC_")
                || id.contains("/subnets/");
            assert!(
                is_foreign || !is_whole || named.contains(&format!("{id} stays").to_lowercase()),
                "{id} is left, and was not named:\n{named}"
            );
        }
    }

    /// Waits for a cluster to be ready, or to find a name taken.
    async fn settle(&mut self, at: usize) {
        let (spec, world) = (
            self.clusters[at],
            &self.namespaces[self.clusters[at].namespace],
        );
        let pool = if self.renamed.contains(&at) {
            "web"
        } else {
            "apps"
        };
        let parts = match aks_api(&spec) {
            Some(api) => [
                (api.control_plane(), spec.name.to_owned()),
                (api.pool(), format!("{}-{pool}", spec.name)),
            ],
            None => [
                ("AzureCluster", spec.name.to_owned()),
                ("AzureMachine", format!("{}-{}", spec.name, spec.namespace)),
            ],
        };
        if self.ready.contains(&at) || world.until_settled(parts[0].0, &parts[0].1).await {
            for (kind, name) in parts {
                world.until_ready(kind, &name).await;
            }
            self.ready.insert(at);
        }
    }

    async fn check(&mut self) {
        for at in self.living.clone() {
            self.settle(at).await;
        }
        let needed = self
            .ready
            .iter()
            .map(|at| &self.clusters[*at])
            .flat_map(|it| [self.ids().nodes(it), self.ids().subnet(it.place)]);
        for id in needed
            .chain(self.restrained.clone())
            .chain(self.foreign.keys().cloned())
        {
            assert_ne!(self.world.resource(&id).await, Value::Null, "{id} is lost");
        }
        // An object that a user wrote manages what it finds.
        let embedded = self.clusters.iter().filter(|it| it.api == Api::Embedded);
        let declared = Vec::from_iter(embedded.flat_map(|it| {
            let ids = self.ids();
            [
                ids.group(it.group),
                ids.group(it.place.group),
                ids.network(it.place),
                ids.subnet(it.place),
                ids.nodes(it),
            ]
        }));
        for write in self.world.requests(self.world.filter().writes()).await {
            let is_foreign = self
                .foreign
                .get(&write.id)
                .is_some_and(|since| write.number > *since);
            assert!(
                !is_foreign || declared.contains(&write.id),
                "{} was written",
                write.id
            );
        }
    }

    async fn take(&mut self, step: Step) {
        let at = match step {
            Step::Plant(foreign) => return self.plant(foreign).await,
            Step::Restart => return self.world.restart_manager().await,
            Step::Apply(at) | Step::Delete(at) => at,
            Step::RenamePool(at)
            | Step::Restore(at)
            | Step::LoseGroupObject(at)
            | Step::Restrain(at)
            | Step::Deny(at) => {
                if !self.ready.contains(&at) {
                    return;
                }
                at
            }
        };
        let (spec, world) = (
            self.clusters[at],
            &self.namespaces[self.clusters[at].namespace],
        );
        let object_for = async |kind: &str, id: String| {
            let is_it = |it: &Value| {
                let annotations = &it["metadata"]["annotations"];
                annotations["serviceoperator.azure.com/resource-id"] == id
                    && annotations
                        .to_string()
                        .contains(&format!("cluster\\\":\\\"{}", spec.name))
            };
            world.list(kind).await.into_iter().find(is_it).unwrap()["metadata"].take()
        };
        // A false 404 on the first read of a resource cannot be told from a missing resource.
        if !matches!(step, Step::Delete(_) | Step::Deny(_)) {
            for denial in self.denials.drain(..) {
                denial.finish().await.unwrap();
            }
        }
        match step {
            Step::Apply(_) => {
                world.apply(manifests(world, &spec)).await;
                self.living.insert(at);
            }
            Step::Delete(_) => {
                world.delete_cluster(spec.name).await;
                self.living.remove(&at);
                self.ready.remove(&at);
            }
            Step::RenamePool(_)
                if let Some(api) = aks_api(&spec)
                    && self.renamed.insert(at) =>
            {
                let [old, new] = ["apps", "web"].map(|pool| format!("{}-{pool}", spec.name));
                world
                    .apply(renamed_pool(&manifests(world, &spec), api, spec.name, &new))
                    .await;
                world.delete("MachinePool", &old).await;
                world.until_gone("MachinePool", &old).await;
            }
            Step::Restore(_) => {
                self.world.manager.kill();
                restore_from_backup(world, |_| true).await;
                self.world.restart_manager().await;
            }
            Step::LoseGroupObject(_) => {
                let lost = object_for("ResourceGroup", self.ids().group(spec.group)).await;
                let name = lost["name"].as_str().unwrap();
                world.delete("ResourceGroup", name).await;
                world
                    .until("its successor", async || {
                        let objects = world.everything().await;
                        let is_settled = |it: &Value| {
                            it["metadata"]["uid"] != lost["uid"]
                                && !it["metadata"]["annotations"]
                                    .to_string()
                                    .contains("{\\\"record")
                        };
                        objects.iter().all(is_settled)
                            && objects
                                .iter()
                                .filter(|it| it["kind"] == "ResourceGroup")
                                .all(is_ready)
                    })
                    .await;
            }
            Step::Restrain(_) => {
                let (kind, id) = (
                    if spec.api == Api::SelfManaged {
                        "VirtualNetwork"
                    } else {
                        "ManagedCluster"
                    },
                    self.ids().restrained(&spec),
                );
                let object = object_for(kind, id.clone()).await;
                if object["annotations"].to_string().contains("created") {
                    world
                        .annotate(
                            kind,
                            object["name"].as_str().unwrap(),
                            POLICY,
                            Some("detach-on-delete"),
                        )
                        .await;
                    self.restrained.push(id);
                }
            }
            Step::Deny(_) if self.living == self.ready => {
                for id in [self.ids().group(spec.group), self.ids().nodes(&spec)] {
                    self.denials.extend(world.deny(&id, 2).await);
                }
            }
            Step::RenamePool(_) | Step::Deny(_) | Step::Plant(_) | Step::Restart => {}
        }
    }

    async fn plant(&mut self, foreign: Foreign) {
        let (world, (id, need)) = (&self.world, self.ids().foreign(foreign));
        let is_missing = async |id: &str| world.resource(id).await.is_null();
        if !is_missing(&id).await
            || is_missing(need.as_ref().unwrap_or(&world.group("theirs"))).await
        {
            return;
        }
        let properties = match foreign {
            Foreign::Network(_) => json!({"addressSpace": {"addressPrefixes": ["10.0.0.0/8"]}}),
            Foreign::Subnet(place) => json!({"addressPrefix": range(place)}),
            Foreign::Interface(_) => {
                json!({"ipConfigurations": [{"name": "a", "properties": {"subnet": {"id": need}}}]})
            }
            Foreign::Group(_) | Foreign::Database(_) | Foreign::Balancer(..) | Foreign::Aks(..) => {
                json!({})
            }
        };
        match foreign {
            Foreign::Aks(..) => world.plant_aks(&id, None).await,
            _ => world.provide(&id, properties).await,
        }
        let since = world
            .requests(world.filter())
            .await
            .last()
            .map_or(0, |last| last.number);
        self.foreign.insert(id, since);
    }
}

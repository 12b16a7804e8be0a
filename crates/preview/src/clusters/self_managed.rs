//! Expands an AzureCluster into its resources, as its controller would.

use capz_api::Fault;
use capz_api::cluster_api::Cluster;
use capz_api::features::Gates;
use capz_api::infrastructure::{AzureCluster, non_empty};
use capz_api::names::annotation;
use capz_plan::children::Key;
use capz_plan::conditions::Readiness;
use capz_plan::graph::UNKNOWN;
use capz_plan::kinds::self_managed::sizes::{Catalogue, Demand};
use capz_plan::kinds::self_managed::{Network, cluster};
use capz_plan::ownership::object::AsoObject;
use capz_plan::rehearsal;

use super::Expansion;
use crate::index::Entry;
use crate::resources::unknown_subscription;
use crate::topology::FAKE_SUFFIX;
use crate::{Planned, Region, stored};

/// Where a cluster's machines go.
pub(super) struct Placement {
    pub(super) network: Network,
    /// `None` for a region that the bundled catalogue lacks.
    bundled: Option<Catalogue>,
    /// The subscription's own, in a plan that must match the manager's requests in every field.
    offered: Option<Catalogue>,
    pub(super) control_plane_zones: Vec<String>,
}

impl Placement {
    pub(super) fn catalogue(&self) -> Option<&Catalogue> {
        self.offered.as_ref().or(self.bundled.as_ref())
    }

    /// The comparison checks new machines against what the subscription offers.
    pub(super) fn check_size(&self, demand: &Demand) -> Readiness {
        rehearsal::check_size(self.bundled.as_ref(), demand)
    }
}

impl<'a> Expansion<'a, '_> {
    /// Plans the network and the machines. `owner` is the Cluster, and `entry` the AzureCluster.
    pub(super) fn self_managed(
        &mut self,
        owner: Entry<'a>,
        cluster: &Cluster,
        entry: Entry<'a>,
        pools: &[Entry<'a>],
    ) -> Option<()> {
        let placement = self.parse::<AzureCluster>(entry).and_then(|parsed| {
            if let Some(identity) = &parsed.spec.identity_ref {
                let namespace = non_empty(&identity.namespace).unwrap_or(entry.namespace());
                self.check_identity(entry, (namespace, &identity.name));
            }
            let placement = self.placement(entry, cluster, &parsed)?;
            if parsed.annotation(annotation::MANAGED_BY).is_none() {
                self.infrastructure(entry, &parsed, &placement.network)?;
            }
            Some(placement)
        });
        // References are followed even without a placement, so that no object is reported as unused.
        self.machines(owner, cluster, placement.as_ref());
        self.scale_sets(pools, placement.as_ref());
        Some(())
    }

    pub(super) fn placement(
        &mut self,
        entry: Entry,
        cluster: &Cluster,
        azure_cluster: &AzureCluster,
    ) -> Option<Placement> {
        let spec = &azure_cluster.spec;
        let known_subscription = non_empty(&spec.subscription_id).or(self.subscription);
        let subscription =
            known_subscription.unwrap_or_else(|| unknown_subscription(entry.at, self.findings));
        let gates = self.index.draft.options.gates.cloned();
        let gates = gates.unwrap_or_else(|| Gates::admitting(entry.object));
        let network = Network::of(cluster, azure_cluster, Some(subscription), &gates);
        let mut network = self.checked(entry, network)?;

        let catalogue = Catalogue::bundled(&spec.location);
        let problem = match catalogue {
            Some(_) => "its zones and sizes are taken from a bundled catalogue",
            None => "is not in the bundled catalogue, so it is planned without zones",
        };
        let remedy = "the manager asks Azure, and so does --live for the sizes";
        if !entry.is_stored() {
            (self.findings).warn(entry.at, Fault::new("spec.location", problem, remedy));
        }
        let region = Region::of(subscription, &spec.location);
        let offered = region.and_then(|it| self.index.existing.catalogues.get(&it).copied());
        let mut domains = azure_cluster.status.failure_domains.clone();
        let is_known = !domains.is_empty() || azure_cluster.status.is_provisioned();
        if let Some(catalogue) = offered.or(catalogue.as_ref()).filter(|_| !is_known) {
            domains = cluster::failure_domains(spec, catalogue.zones());
        }
        network.zones = domains.keys().cloned().collect();
        domains.retain(|_, domain| domain.control_plane == Some(true));

        // The API server's host name contains a hash of the subscription and of the cluster's names.
        if known_subscription.is_none() || azure_cluster.name().contains(FAKE_SUFFIX) {
            let balancer = network.spec.network_spec.api_server_lb.iter_mut();
            let frontends = balancer.flat_map(|balancer| &mut balancer.frontend_ips);
            let addresses = frontends.filter_map(|frontend| frontend.public_ip.as_mut());
            for address in addresses.filter(|address| address.dns_name.is_empty()) {
                address.dns_name = UNKNOWN.to_owned();
            }
        }
        Some(Placement {
            network,
            bundled: catalogue,
            offered: offered.cloned(),
            control_plane_zones: domains.into_keys().collect(),
        })
    }

    fn infrastructure(
        &mut self,
        entry: Entry<'a>,
        azure_cluster: &AzureCluster,
        network: &Network,
    ) -> Option<()> {
        let namespace = entry.namespace();
        let name_of = |key: &Key| self.object_name(namespace, &network.cluster, key);
        let status_of = |key: &Key| self.index.status(namespace, key.kind, &name_of(key));
        let record_of = |key: &Key| {
            let object = self.index.stored_aso(namespace, key.kind, &name_of(key));
            Some(AsoObject(object.filter(|it| stored::has_owner(*it))?.object).record())
        };
        let rehearsal = rehearsal::azure_cluster(azure_cluster, network, status_of, record_of);
        let rehearsal = self.planned(entry, rehearsal)?;
        for child in &rehearsal.objects {
            self.generate(entry, &network.cluster, network.group.subscription(), child);
        }
        for resource in &rehearsal.resources {
            self.direct.push(Planned::direct(resource, entry.at));
        }
        Some(())
    }
}

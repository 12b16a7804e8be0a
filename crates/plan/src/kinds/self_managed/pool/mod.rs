//! An AzureMachinePool: one scale set, and an AzureMachinePoolMachine for each of its instances.
//!
//! The pool only ever adds instances in Azure. To remove one it deletes that instance's Machine. Cluster
//! API then drains the Node and deletes the AzureMachinePoolMachine, whose controller deletes the instance.

mod host;
pub mod instance;
mod interfaces;
mod members;
mod observed;
mod plan;
pub mod rollout;
mod status;

use capz_api::Fault;
use capz_api::cluster_api::MachinePool;
use capz_api::infrastructure::{AzureMachinePool, Image, OrchestrationMode};
use capz_api::names::tag;
use capz_arm_types::{ArmId, Secret};
use capz_json::null_if_empty;
use serde_json::{Value, json};

use self::observed::InstanceModel;
use super::Network;
use super::network::misnamed;
use super::profile::{self, RoleAssignment, Shape};
use super::sizes::{Catalogue, Demand, region_name};
use crate::azure::SCALE_SETS;
use crate::graph::{Resource, ResourceType};
use crate::ownership::notes::short_hash;

pub use self::host::aks_host;

pub use self::members::{
    MachineView, PoolMachines, instance_id, pool_machine, pool_machine_name, pool_name_label,
};
pub use self::observed::{Instance, Listing, ScaleSet};
pub use self::plan::{Action, Input, plan};
pub use self::rollout::RolloutLimits;

const TEMPLATE_PATH: &str = "spec.template";
const PROFILE: &str = "/properties/virtualMachineProfile";

/// What a scale set is made from.
#[derive(Clone, Copy)]
pub struct ModelInputs<'a> {
    pub network: &'a Network,
    pub pool: &'a AzureMachinePool,
    pub machine_pool: &'a MachinePool,
    /// `None` when planning offline for a region that the bundled catalogue lacks.
    pub catalogue: Option<&'a Catalogue>,
    /// As the bootstrap provider wrote it.
    pub bootstrap_data: &'a Secret,
    /// The administrator password of Windows instances.
    pub password: &'a Secret,
}

/// What a pool's scale set should be, but for its capacity. It holds secrets, and so has no `Debug`.
pub struct ScaleSetModel {
    scale_set: Resource,
    roles: Vec<RoleAssignment>,
    /// The image and the size that new instances get.
    model: InstanceModel,
    zones: Vec<String>,
    is_scaled_elsewhere: bool,
    /// The spec's image, or the default one.
    pub image: Image,
}

pub fn scale_set_id(network: &Network, pool: &AzureMachinePool) -> Result<ArmId, Fault> {
    let name = pool.scale_set_name();
    let id = (network.group).provided(SCALE_SETS, &name);
    id.map_err(misnamed)
}

/// The MachinePool's count. Cluster API lets a negative one through.
pub fn replicas(machine_pool: &MachinePool) -> usize {
    usize::try_from(machine_pool.replicas()).unwrap_or_default()
}

/// The size, zones and quota that a new pool needs in its region.
pub fn demand<'a>(pool: &'a AzureMachinePool, machine_pool: &'a MachinePool) -> Demand<'a> {
    Demand {
        spec: &pool.spec.template.vm,
        at: TEMPLATE_PATH,
        zones: &machine_pool.spec.failure_domains,
        count: replicas(machine_pool) as u64,
    }
}

impl ScaleSetModel {
    pub fn of(inputs: &ModelInputs) -> Result<Self, Fault> {
        let (network, pool, machine_pool) = (inputs.network, inputs.pool, inputs.machine_pool);
        let (spec, template) = (&pool.spec, &pool.spec.template);
        if region_name(&spec.location) != region_name(&network.spec.location) {
            return Err(Fault::new(
                "spec.location",
                format!(
                    "{:?} is not the region of the cluster's network",
                    spec.location
                ),
                format!("set it to {}", network.spec.location),
            ));
        }
        let id = scale_set_id(network, pool)?;
        let profile = profile::profile(&profile::Inputs {
            spec: &template.vm,
            at: TEMPLATE_PATH,
            annotations: pool.metadata.annotations.as_ref(),
            shape: Shape::ScaleSet(id.name()),
            version: machine_pool.version(),
            size: (inputs.catalogue).and_then(|catalogue| catalogue.size(&template.vm.vm_size)),
            environment: &network.spec.azure_environment,
            bootstrap_data: inputs.bootstrap_data,
            password: inputs.password,
        })?;
        let is_flexible = spec.orchestration_mode == OrchestrationMode::Flexible;

        let mut secrets = Vec::from_iter(profile.secrets.iter().map(|at| format!("{PROFILE}{at}")));
        let mut extensions = Vec::new();
        for (index, extension) in profile.extensions.iter().enumerate() {
            let at = format!("{PROFILE}/extensionProfile/extensions/{index}/properties");
            secrets.extend(extension.secret().map(|secret| format!("{at}{secret}")));
            extensions.push(json!({"name": extension.name, "properties": extension.properties}));
        }
        let mut machine = profile.properties;
        machine["extensionProfile"] = json!({"extensions": null_if_empty(extensions)});
        machine["networkProfile"] = json!({
            "networkApiVersion": is_flexible.then_some("2020-11-01"),
            "networkInterfaceConfigurations": interfaces::all(network, id.name(), &profile.interfaces)?,
        });
        machine["scheduledEventsProfile"] = json!(template.terminate_notification_timeout.map(|minutes| {
            json!({"terminateNotificationProfile": {"enable": true, "notBeforeTimeout": format!("PT{minutes}M")}})
        }));

        let mut extra_tags = spec.additional_tags.clone();

        // Upstream also hashes the base64 text, so the tag does not change at a takeover.
        let data_hash = short_hash(capz_json::text(&machine["osProfile"]["customData"]), 32);
        extra_tags.insert(tag::CUSTOM_DATA_HASH.into(), data_hash);
        let mut zones = machine_pool.spec.failure_domains.clone();
        zones.sort();
        zones.dedup();
        let body = json!({
            "location": spec.location,
            "zones": null_if_empty(&zones),
            "tags": network.node_tags(id.name(), Some("node"), extra_tags),
            "sku": {"name": template.vm.vm_size, "tier": "Standard"},
            "plan": profile.plan,
            "identity": profile::identity(&spec.identity),
            "properties": {
                "orchestrationMode": spec.orchestration_mode,
                "singlePlacementGroup": false,
                // Azure's spare instances would join the cluster and vanish again.
                "overprovision": (!is_flexible).then_some(false),
                // Azure would update instances without draining them.
                "upgradePolicy": (!is_flexible).then(|| json!({"mode": "Manual"})),
                "platformFaultDomainCount": spec.platform_fault_domain_count.or(is_flexible.then_some(1)),
                "zoneBalance": spec.zone_balance.filter(|_| zones.len() > 1),
                "additionalCapabilities": profile.additional_capabilities,
                "virtualMachineProfile": machine,
            },
        });
        let mut scale_set = Resource::new(ResourceType::ScaleSet, id.clone(), body);
        scale_set.desired.secrets = secrets;
        scale_set.desired.depends_on = interfaces::needs(network, &profile.interfaces)?;
        Ok(Self {
            model: InstanceModel::of_scale_set(&scale_set.desired.body),
            roles: profile::role_assignments(&spec.identity, &id, &network.role_scopes())?,
            is_scaled_elsewhere: machine_pool.replicas_managed_by().is_some(),
            image: profile.image,
            scale_set,
            zones,
        })
    }

    /// What to ask of Azure. Without a `capacity` the request names none, so that it cannot undo a
    /// deletion or an autoscaler's move.
    ///
    /// Bootstrap data changes whenever its token is renewed, and matters only to new instances. So
    /// it is sent with each capacity, and otherwise only if others may add an instance at any time.
    pub fn scale_set(&self, live: Option<&ScaleSet>, capacity: Option<usize>) -> Resource {
        let mut resource = self.scale_set.clone();
        let body = &mut resource.desired.body;
        if let Some(capacity) = capacity {
            body["sku"]["capacity"] = capacity.into();
        } else if !self.is_scaled_elsewhere {
            let os = format!("{PROFILE}/osProfile");
            let stale = [
                ("/tags", tag::CUSTOM_DATA_HASH),
                (&os, "customData"),
                (&os, "adminPassword"),
            ];
            for (parent, key) in stale {
                if let Some(Value::Object(fields)) = body.pointer_mut(parent) {
                    fields.remove(key);
                }
            }
        }
        // Azure keeps what a request leaves out.
        if live.is_some_and(|live| live.has_terminate_notification)
            && let Some(Value::Object(machine)) = body.pointer_mut(PROFILE)
        {
            let off = json!({"terminateNotificationProfile": {"enable": false}});
            machine.entry("scheduledEventsProfile").or_insert(off);
        }
        resource
    }

    /// The roles of the scale set's own identity, if it has one.
    pub fn roles(&self, principal: &str) -> Vec<Resource> {
        self.roles.iter().map(|role| role.to(principal)).collect()
    }

    /// Whether the scale set is to get another size or other zones, which its region must offer.
    pub fn changes_placement(&self, live: &ScaleSet) -> bool {
        self.model.size != live.model.size || self.zones != live.zones
    }

    /// Whether an instance is to be replaced. None is until the scale set has the new image and size.
    pub fn replaces(&self, live: &ScaleSet, instance: &Instance) -> bool {
        !live.is_current(instance) && self.model.differs_from(&instance.model)
    }
}

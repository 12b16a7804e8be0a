//! A scale set and its instances, as Azure reports them.

use capz_api::infrastructure::OrchestrationMode;
use capz_arm_types::ArmId;
use capz_json::{items, text};
use serde_json::{Value, json};

use crate::azure::VIRTUAL_MACHINES;
use crate::converge::State;
use crate::kinds::self_managed::profile::is_bootstrap_extension;

#[derive(Clone, Debug, Default)]
pub struct ScaleSet {
    /// Azure's provisioning state.
    pub state: String,
    /// Azure's target number of instances.
    pub capacity: usize,
    /// The oldest first.
    pub instances: Vec<Instance>,
    /// The principal of its own identity.
    pub principal: Option<String>,
    /// The fields of Azure's answer that show who owns the scale set.
    pub marks: Value,
    is_busy: bool,
    has_failed: bool,
    /// Machines that joined a Flexible set by themselves. They count towards its capacity.
    other_members: usize,
    pub(super) model: InstanceModel,
    pub(super) zones: Vec<String>,
    pub(super) has_terminate_notification: bool,
}

#[derive(Clone, Debug)]
pub struct Instance {
    pub id: ArmId,
    /// Azure's provisioning state.
    pub state: String,
    pub host_name: String,
    pub zone: Option<String>,
    /// The provisioning state of the bootstrap extension, if it has one.
    pub bootstrap_state: Option<String>,
    is_busy: bool,
    has_failed: bool,
    has_latest_model: bool,
    pub(super) model: InstanceModel,
}

/// The properties whose change replaces an instance. Each is in lower case, and empty if unknown.
#[derive(Clone, Debug, Default)]
pub(super) struct InstanceModel {
    image: String,
    pub(super) size: String,
}

/// Where a scale set's instances are listed.
pub struct Listing {
    pub scope: ArmId,
    pub collection: &'static str,
    pub filter: Option<String>,
}

impl Listing {
    /// A Flexible set lists only its instances' names, so their group is asked instead.
    pub fn of(id: &ArmId, scale_set: &Value) -> Self {
        match id.parent() {
            Some(group) if is_flexible(scale_set) => Self {
                scope: group,
                collection: "providers/Microsoft.Compute/virtualMachines",
                filter: Some(format!("'virtualMachineScaleSet/id' eq '{id}'")),
            },
            _ => Self {
                scope: id.clone(),
                collection: "virtualMachines",
                filter: None,
            },
        }
    }
}

fn is_flexible(scale_set: &Value) -> bool {
    scale_set["properties"]["orchestrationMode"] == json!(OrchestrationMode::Flexible)
}

/// Azure names the instances of a Flexible set `<set>_<8 digits>`. Kubernetes names have no `_`, so
/// no AzureMachine is called that.
pub(super) fn is_instance_of(scale_set: &ArmId, id: &ArmId) -> bool {
    if id.has_type(VIRTUAL_MACHINES) {
        let set = id.name().rsplit_once('_').map(|(set, _)| set);
        return id.parent() == scale_set.parent()
            && set.is_some_and(|set| set.eq_ignore_ascii_case(scale_set.name()));
    }
    id.has_type("Microsoft.Compute/virtualMachineScaleSets/virtualMachines")
        && id.parent().as_ref() == Some(scale_set)
}

impl ScaleSet {
    /// `listed` is what its [`Listing`] holds.
    pub fn read(id: &ArmId, body: &Value, listed: &[Value]) -> Self {
        let properties = &body["properties"];
        let mut listed = Vec::from_iter(listed);
        listed.sort_by_key(|vm| {
            let name = text(&vm["name"]);
            (text(&vm["properties"]["timeCreated"]), name.len(), name)
        });
        let instances = listed.iter().filter_map(|vm| Instance::read(vm));
        let instances = Vec::from_iter(instances.filter(|vm| is_instance_of(id, &vm.id)));
        let has_joined = |vm: &&&Value| {
            let set = text(&vm["properties"]["virtualMachineScaleSet"]["id"]);
            set.eq_ignore_ascii_case(id.as_str())
        };
        let other_members = listed
            .iter()
            .filter(has_joined)
            .count()
            .saturating_sub(instances.len());
        let capacity = body["sku"]["capacity"].as_u64().unwrap_or_default();
        let mut zones = Vec::from_iter(items(&body["zones"]).map(|zone| text(zone).to_owned()));
        zones.sort();
        let events = &properties["virtualMachineProfile"]["scheduledEventsProfile"];
        Self {
            state: text(&properties["provisioningState"]).to_owned(),
            capacity: usize::try_from(capacity).map_or(0, |all| all.saturating_sub(other_members)),

            principal: body["identity"]["principalId"].as_str().map(str::to_owned),
            is_busy: matches!(State::of(body), State::Busy(_)),
            has_failed: matches!(State::of(body), State::Failed(_)),
            model: InstanceModel::of_scale_set(body),
            marks: serde_json::json!({"tags": body["tags"], "uniqueId": body["properties"]["uniqueId"]}),
            has_terminate_notification: events["terminateNotificationProfile"].is_object(),
            instances,
            other_members,
            zones,
        }
    }

    /// Whether an operation on the scale set is under way.
    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    /// Whether it has been built, at least in part.
    pub fn is_built(&self) -> bool {
        !(self.is_busy || self.has_failed) || self.instances.iter().any(Instance::is_running)
    }

    /// Whether Azure has nothing left to do for it.
    pub fn is_at_rest(&self) -> bool {
        !self.is_busy
            && self.instances.len() == self.capacity
            && self.instances.iter().all(|instance| !instance.is_busy)
    }

    /// Whether an instance has the image and the size that the scale set gives new ones.
    pub fn is_current(&self, instance: &Instance) -> bool {
        instance.has_latest_model || !self.model.differs_from(&instance.model)
    }

    /// The capacity to write in order to have `more` instances, if any needs writing.
    ///
    /// Azure answers a lower capacity by deleting instances of its own choice, undrained. So it is
    /// lowered only to give up instances that a failed operation did not deliver.
    pub fn capacity_for(&self, more: usize) -> Option<usize> {
        // Azure does not specify when during a deletion the capacity drops.
        if self.instances.iter().any(Instance::is_deleting) {
            return None;
        }
        let target = self.instances.len() + more;
        let is_due = match target < self.capacity {
            true => self.has_failed,
            false => more > 0,
        };
        is_due.then_some(target + self.other_members)
    }
}

impl Instance {
    fn read(vm: &Value) -> Option<Self> {
        let properties = &vm["properties"];
        let is_bootstrap = |extension: &&Value| is_bootstrap_extension(text(&extension["name"]));
        let bootstrap = items(&vm["resources"]).find(is_bootstrap);
        let size = properties["hardwareProfile"]["vmSize"].as_str();
        Some(Self {
            id: ArmId::parse(text(&vm["id"])).ok()?,
            state: text(&properties["provisioningState"]).to_owned(),
            host_name: text(&properties["osProfile"]["computerName"]).to_owned(),
            zone: vm["zones"][0].as_str().map(str::to_owned),
            bootstrap_state: bootstrap
                .and_then(|extension| extension["properties"]["provisioningState"].as_str())
                .map(str::to_owned),
            is_busy: matches!(State::of(vm), State::Busy(_)),
            has_failed: matches!(State::of(vm), State::Failed(_)),
            has_latest_model: properties["latestModelApplied"] == true,
            model: InstanceModel::new(properties, size.unwrap_or(text(&vm["sku"]["name"]))),
        })
    }

    pub fn is_running(&self) -> bool {
        !(self.is_busy || self.has_failed)
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    pub fn is_deleting(&self) -> bool {
        ["Deleting", "Deleted"]
            .iter()
            .any(|state| state.eq_ignore_ascii_case(&self.state))
    }
}

impl InstanceModel {
    pub(super) fn of_scale_set(body: &Value) -> Self {
        let profile = &body["properties"]["virtualMachineProfile"];
        Self::new(profile, text(&body["sku"]["name"]))
    }

    fn new(profile: &Value, size: &str) -> Self {
        let reference = &profile["storageProfile"]["imageReference"];
        let parts =
            |keys: &[&str]| Vec::from_iter(keys.iter().filter_map(|key| reference[key].as_str()));
        let mut image = parts(&["communityGalleryImageId", "sharedGalleryImageId", "id"]);
        image.truncate(1);
        if image.is_empty() {
            image = parts(&["publisher", "offer", "sku", "version"]);
        }
        Self {
            image: image.join(":").to_lowercase(),
            size: size.to_lowercase(),
        }
    }

    /// An unknown value never counts as a difference, since that would replace a node.
    pub(super) fn differs_from(&self, other: &Self) -> bool {
        let differ = |a: &str, b: &str| !a.is_empty() && !b.is_empty() && a != b;
        differ(&self.image, &other.image) || differ(&self.size, &other.size)
    }
}

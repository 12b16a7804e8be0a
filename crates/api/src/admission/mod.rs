//! Defaults and validation for all of our kinds, ASO's included, over plain JSON.
//!
//! Call [`default`], then [`validate`] with whatever [`needs`] asks for. An update is refused only for
//! the faults that it introduces, so an object stored under other rules can always be labelled, lose
//! its finalizers or be repaired one field at a time.

mod annotations;
mod azure;
pub(crate) mod check;
mod cluster;
mod control_plane;
mod defaults;
mod embedded;
mod identity;
mod machine;
mod machine_pool;
mod protection;
mod replacement;
mod scale_set;
mod ssh;
mod structure;
mod update;
mod vm;
mod webhooks;

use std::collections::BTreeSet;

use capz_json::group_of;
use serde_json::{Value, json};

use self::check::Check;
use self::update::Update;
use crate::cluster_api::{Cluster, MachinePool};
use crate::features::{Gate, Gates};
use crate::infrastructure::{AzureManagedMachinePool, GROUP, Kind, non_empty, parse};
use crate::names::{annotation, label};
use crate::{Fault, aso};

pub use self::annotations::ignored_paths;
pub use self::defaults::default;
pub use self::machine_pool::last_system_pool;
pub use self::protection::{cluster_parts, is_protected, protectable, protects_parts};
pub use self::ssh::{PLACEHOLDER_SSH_KEY, generate_ssh_key};
pub use self::structure::closest;
pub use self::webhooks::{OwnUpdates, Stage, Webhook, webhooks};

/// The operation of an admission request, with its objects.
#[derive(Clone, Copy, Debug)]
pub enum Change<'a> {
    Create(&'a Value),
    Update { old: &'a Value, new: &'a Value },
    Delete(&'a Value),
}

/// The settings and related objects that validation needs.
#[derive(Clone, Debug, Default)]
pub struct Context {
    pub gates: Gates,
    /// Whether the user's own service operator serves all ASO kinds.
    pub external_service_operator: bool,
    /// Those of the [`foreign_types`] that the cluster serves all the same, and so another operator.
    pub external_types: Vec<[String; 2]>,
    /// Whether the admission request is a dry run.
    pub dry_run: bool,
    /// Whether an object that is created may have been applied before, as in a plan.
    pub may_exist: bool,
    /// The Cluster that [`needs`] names, if it exists. Rules about it are skipped otherwise, since
    /// manifests may be applied in any order.
    pub cluster: Option<Cluster>,
    /// The Cluster's AzureManagedMachinePools. The object itself may be among them.
    pub pools: Vec<AzureManagedMachinePool>,
    /// The MachinePools of the object's namespace.
    pub machine_pools: Vec<MachinePool>,
}

impl Context {
    /// Whether an ASO object is left to another operator's validation.
    fn is_external(&self, object: &Value) -> bool {
        self.external_service_operator || self.external_types.contains(&type_of(object))
    }
}

/// The `apiVersion` and `kind` of the object, or of those that it embeds, where that is a type of ASO's
/// which the built-in operator lacks.
pub fn foreign_types(object: &Value) -> BTreeSet<[String; 2]> {
    let lists = [&object["spec"], &object["spec"]["template"]["spec"]];
    let embedded = lists
        .into_iter()
        .flat_map(|spec| capz_json::items(&spec["resources"]));
    let is_foreign = |it: &&Value| is_aso(it) && aso::kind_of(it).is_err();
    embedded
        .chain([object])
        .filter(is_foreign)
        .map(type_of)
        .collect()
}

fn type_of(object: &Value) -> [String; 2] {
    ["apiVersion", "kind"].map(|key| capz_json::text(&object[key]).to_owned())
}

/// What to fetch from the object's namespace into the [`Context`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Needs<'a> {
    /// The Cluster of this name.
    pub cluster: Option<&'a str>,
    /// The AzureManagedMachinePools that are labelled with this cluster name.
    pub pools: Option<&'a str>,
    /// Every MachinePool.
    pub machine_pools: bool,
}

impl<'a> Change<'a> {
    /// The object as it will be, or as it was for a deletion.
    pub fn object(self) -> &'a Value {
        match self {
            Self::Create(object) | Self::Update { new: object, .. } | Self::Delete(object) => {
                object
            }
        }
    }

    fn old(self) -> Option<&'a Value> {
        match self {
            Self::Update { old, .. } => Some(old),
            Self::Create(_) | Self::Delete(_) => None,
        }
    }

    /// Whether a pool would stop being a system pool.
    fn removes_system_pool(self) -> bool {
        let is_system = |pool: &Value| pool["spec"]["mode"] == "System";
        match self {
            Self::Create(_) => false,
            Self::Update { old, new } => is_system(old) && !is_system(new),
            Self::Delete(pool) => is_system(pool),
        }
    }
}

/// Which other objects [`validate`] would look at. Most requests need none.
pub fn needs(change: Change) -> Needs {
    let name = change.object()["metadata"]["labels"][label::CLUSTER_NAME].as_str();
    let name = name.and_then(non_empty);
    let mut needs = Needs::default();
    match (Kind::of(change.object()), change) {
        (kind, Change::Delete(object)) => {
            let is_pool = kind == Some(Kind::ManagedMachinePool);
            needs.cluster = protection::cluster_of(object);
            needs.pools = name.filter(|_| is_pool && change.removes_system_pool());
            needs.machine_pools = protection::is_infrastructure_pool(object);
        }
        (Some(Kind::ManagedControlPlane), Change::Create(object)) => {
            // Cluster API adds the label later, but most manifests give the two objects one name.
            needs.cluster = name.or_else(|| non_empty(object["metadata"]["name"].as_str()?));
        }
        (Some(Kind::ManagedMachinePool), Change::Create(_)) => needs.pools = name,
        (Some(Kind::ManagedMachinePool), _) if change.removes_system_pool() => {
            (needs.cluster, needs.pools) = (name, name);
        }
        (Some(Kind::MachinePool), _) => {
            let is_flexible = |pool: &Value| pool["spec"]["orchestrationMode"] == "Flexible";
            let was_flexible = change.old().is_some_and(is_flexible);
            needs.machine_pools = is_flexible(change.object()) && !was_flexible;
        }
        _ => {}
    }
    needs
}

/// Every reason to refuse a change to a defaulted object. Objects of other projects are checked only
/// for deletion protection.
///
/// This includes the checks that an API server makes against our CRDs, so it is complete offline:
/// unknown fields, types, enumerations, ranges and required fields.
pub fn validate(change: Change, context: &Context) -> Vec<Fault> {
    let object = change.object();
    let kind = Kind::of(object);
    let mut faults = match (kind, change) {
        (_, Change::Delete(object)) => Vec::from_iter(protection::refusal(object, context)),
        (Some(kind), Change::Create(new)) => {
            let mut faults = Vec::from_iter(disabled_gate(kind, &context.gates));
            faults.extend(value_faults(kind, new, context));
            if kind == Kind::ManagedControlPlane && !context.may_exist {
                faults.extend(control_plane::retired_setting(new));
            }
            faults
        }
        (Some(kind), Change::Update { old, new }) => update_faults(kind, old, new, context),
        (None, _) if is_aso(object) && !context.is_external(object) => {
            aso::validate(object, change.old())
        }
        (None, _) => Vec::from_iter(unknown_kind(object)),
    };
    if kind == Some(Kind::ManagedMachinePool) && change.removes_system_pool() {
        faults.extend(machine_pool::last_system_pool(change, context));
    }
    faults
}

/// What is allowed in an object, or in those that it embeds, but is probably a mistake.
pub fn warnings(object: &Value) -> Vec<Fault> {
    let embeds =
        Kind::of(object).is_some_and(Kind::embeds_resources) && !aso::allows_unknown(object);
    let embedded = capz_json::items(&object["spec"]["resources"])
        .filter(|_| embeds)
        .enumerate();
    let embedded = embedded.flat_map(|(index, resource)| {
        aso::warnings(resource)
            .into_iter()
            .map(move |it| it.under(&format!("spec.resources[{index}]")))
    });
    embedded
        .chain(aso::warnings(object))
        .chain(annotations::warnings(object))
        .collect()
}

fn is_aso(object: &Value) -> bool {
    aso::is_aso_group(group_of(object))
}

/// Other providers share our group, so only an unknown kind that starts with `Azure` is a fault.
fn unknown_kind(object: &Value) -> Option<Fault> {
    let name = object["kind"]
        .as_str()
        .filter(|name| name.starts_with("Azure") && group_of(object) == GROUP)?;
    let known = Kind::ALL.map(Kind::name);
    let remedy = match structure::closest(name, known) {
        Some(meant) => format!("did you mean {meant}?"),
        None => format!("use one of {}", known.join(", ")),
    };
    let problem = format!("{name} is not a kind that this provider serves");
    Some(Fault::new("kind", problem, remedy))
}

/// A disabled feature gate blocks only new objects: existing ones must remain deletable.
fn disabled_gate(kind: Kind, gates: &Gates) -> Option<Fault> {
    let gate = match kind {
        Kind::Cluster | Kind::ClusterTemplate | Kind::ClusterIdentity => return None,
        Kind::Machine | Kind::MachineTemplate => return None,
        kind if kind.embeds_resources() => Gate::AsoApi,
        _ => Gate::MachinePool,
    };
    (!gates.enabled(gate)).then(|| {
        let gate = gate.name();
        let remedy = format!("run the manager with --feature-gates={gate}=true");
        let problem = format!("{kind} needs the feature gate {gate}");
        Fault::new("kind", problem, remedy)
    })
}

/// The faults that an update introduces. Those that `old` had already are tolerated.
fn update_faults(kind: Kind, old: &Value, new: &Value, context: &Context) -> Vec<Fault> {
    // A default that was introduced after the object was stored does not count as a change.
    let mut defaulted = old.clone();
    default(&mut defaulted, Some(old), String::new);
    if old["spec"] == new["spec"] || defaulted["spec"] == new["spec"] {
        return Vec::new();
    }
    let old_faults = value_faults(kind, &defaulted, context);
    let mut faults = value_faults(kind, new, context);
    faults.retain(|fault| !old_faults.contains(fault));

    // The topology controller dry-runs a template update to learn whether it must create a new
    // template.
    let marker = new["metadata"]["annotations"].get(annotation::TOPOLOGY_DRY_RUN);
    let is_topology_dry_run = context.dry_run && marker.is_some();
    if !(is_topology_dry_run && kind.is_template()) {
        faults.extend(transition_faults(kind, &defaulted, new));
    }
    faults
}

/// The faults of an object, regardless of its previous version.
fn value_faults(kind: Kind, object: &Value, context: &Context) -> Vec<Fault> {
    let (valid, mut faults) = structure::check(kind, object);
    let object = &as_instance(kind, &valid);
    let mut check = Check::new(kind);
    check.allows_unknown_properties = aso::allows_unknown(object);
    if let Err(fault) = validate_values(&mut check, kind, object, context) {
        check.add(fault);
    }
    // A field that had to be replaced with a placeholder has been reported already.
    let mut found = check.faults;
    found.retain(|fault| !faults.iter().any(|earlier| earlier.covers(&fault.field)));
    faults.extend(found);
    faults
}

/// Applies the rules of `kind`. Fails if the object cannot be parsed.
fn validate_values(
    check: &mut Check,
    kind: Kind,
    object: &Value,
    context: &Context,
) -> Result<(), Fault> {
    match kind {
        Kind::Cluster | Kind::ClusterTemplate => {
            cluster::validate(check, &parse(object)?, &context.gates)
        }
        Kind::ClusterIdentity => identity::validate(check, &parse(object)?),
        Kind::Machine | Kind::MachineTemplate => machine::validate(check, &parse(object)?),
        Kind::MachinePool => scale_set::validate(check, &parse(object)?, context),
        Kind::MachinePoolMachine | Kind::ManagedCluster | Kind::ManagedClusterTemplate => {}
        Kind::ManagedControlPlane | Kind::ManagedControlPlaneTemplate => {
            control_plane::validate(check, &parse(object)?, context)
        }
        Kind::ManagedMachinePool | Kind::ManagedMachinePoolTemplate => {
            machine_pool::validate(check, &parse(object)?, context)
        }
        _ => embedded::validate(check, kind, &object["spec"], context),
    }
    Ok(())
}

/// The faults of the transition from `old` to `new`, such as a change to an immutable field.
fn transition_faults(kind: Kind, old: &Value, new: &Value) -> Vec<Fault> {
    let rules: fn(&mut Check, Update) = match kind {
        Kind::Cluster | Kind::ClusterTemplate => cluster::validate_update,
        Kind::ClusterIdentity => identity::validate_update,
        Kind::Machine | Kind::MachineTemplate => machine::validate_update,
        Kind::MachinePool => scale_set::validate_update,
        Kind::MachinePoolMachine => scale_set::validate_instance_update,
        Kind::ManagedControlPlane | Kind::ManagedControlPlaneTemplate => {
            control_plane::validate_update
        }
        Kind::ManagedMachinePool | Kind::ManagedMachinePoolTemplate => {
            machine_pool::validate_update
        }
        Kind::AsoManagedCluster | Kind::AsoManagedControlPlane | Kind::AsoManagedMachinePool => {
            embedded::refuse_second_adoption
        }
        _ => return Vec::new(),
    };
    let [old, new] = [old, new].map(|object| as_instance(kind, object));
    let mut check = Check::new(kind);
    rules(&mut check, Update::new(&old, &new));
    check.faults
}

/// The object itself, or the object that a template would create, so that both go through the same
/// rules.
fn as_instance(kind: Kind, object: &Value) -> Value {
    if kind.is_template() {
        let spec = object.pointer("/spec/template/spec");
        json!({"metadata": object["metadata"], "spec": spec.unwrap_or(&json!({}))})
    } else {
        object.clone()
    }
}

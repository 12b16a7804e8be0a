//! Defaults and validation for all of our kinds, ASO's included, over plain JSON.
//!
//! Call [`default`], then [`validate`] with whatever [`needs`] asks for. An update is refused only
//! for what it makes worse, so an object stored under other rules can always be labelled, lose its
//! finalizers or be repaired one field at a time.

mod azure;
mod check;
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
mod vm;
mod webhooks;

use capz_json::group_of;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use self::check::Check;
use crate::cluster_api::{Cluster, MachinePool};
use crate::features::{Gate, Gates};
use crate::infrastructure::{AzureManagedMachinePool, GROUP, Kind, non_empty, parse};
use crate::names::{annotation, label};
use crate::{Fault, aso};

pub use self::defaults::default;
pub use self::protection::{cluster_parts, is_protected, protectable};
pub use self::ssh::{PLACEHOLDER_SSH_KEY, generate_ssh_key};
pub use self::structure::closest;
pub use self::webhooks::{Stage, Webhook, webhooks};

/// What a request would do to one object.
#[derive(Clone, Copy, Debug)]
pub enum Change<'a> {
    Create(&'a Value),
    Update { old: &'a Value, new: &'a Value },
    Delete(&'a Value),
}

/// What the rules know beyond the object itself.
#[derive(Clone, Debug, Default)]
pub struct Context {
    pub gates: Gates,
    /// Whether ASO objects are left to a service operator of the user's, which may know any kind.
    pub external_service_operator: bool,
    pub dry_run: bool,
    /// The Cluster that [`needs`] names, if it exists. Rules about it are skipped otherwise, since
    /// manifests may be applied in any order.
    pub cluster: Option<Cluster>,
    /// The Cluster's AzureManagedMachinePools. The object itself may be among them.
    pub pools: Vec<AzureManagedMachinePool>,
    /// The MachinePools of the object's namespace.
    pub machine_pools: Vec<MachinePool>,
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
    fn ends_system_pool(self) -> bool {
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
    match (Kind::of(change.object()), change) {
        (kind, Change::Delete(object)) => Needs {
            cluster: protection::cluster_of(object),
            pools: name
                .filter(|_| kind == Some(Kind::ManagedMachinePool) && change.ends_system_pool()),
            machine_pools: protection::is_infrastructure_pool(object),
        },
        (Some(Kind::ManagedControlPlane), Change::Create(_)) => Needs {
            // Cluster API adds the label later, but most manifests give the two objects one name.
            cluster: name.or_else(|| non_empty(change.object()["metadata"]["name"].as_str()?)),
            ..Needs::default()
        },
        (Some(Kind::ManagedMachinePool), Change::Create(_)) => Needs {
            pools: name,
            ..Needs::default()
        },
        (Some(Kind::ManagedMachinePool), _) if change.ends_system_pool() => Needs {
            cluster: name,
            pools: name,
            ..Needs::default()
        },
        (Some(Kind::MachinePool), _) => {
            let is_flexible = |pool: &Value| pool["spec"]["orchestrationMode"] == "Flexible";
            Needs {
                machine_pools: is_flexible(change.object())
                    && !change.old().is_some_and(is_flexible),
                ..Needs::default()
            }
        }
        _ => Needs::default(),
    }
}

/// Every reason to refuse a change to a defaulted object. Objects of other projects have none.
///
/// This includes the checks that an API server makes against our CRDs, so it is complete offline:
/// unknown fields, types, enumerations, ranges and required fields.
pub fn validate(change: Change, context: &Context) -> Vec<Fault> {
    let object = change.object();
    let kind = Kind::of(object);
    let mut faults = match (kind, change) {
        (_, Change::Delete(object)) => Vec::from_iter(protection::refusal(object, context)),
        (Some(kind), Change::Create(new)) => {
            let mut faults = Vec::from_iter(closed_gate(kind, &context.gates));
            faults.extend(value_faults(kind, new, context));
            faults
        }
        (Some(kind), Change::Update { old, new }) => update_faults(kind, old, new, context),
        (None, _) if is_aso(object) && !context.external_service_operator => {
            aso::validate(object, change.old())
        }
        (None, _) => Vec::from_iter(unknown_kind(object)),
    };
    if kind == Some(Kind::ManagedMachinePool) && change.ends_system_pool() {
        faults.extend(machine_pool::last_system_pool(change, context));
    }
    faults
}

fn is_aso(object: &Value) -> bool {
    aso::is_aso_group(group_of(object))
}

/// Other providers share our group, so only names that start like ours are questioned.
fn unknown_kind(object: &Value) -> Option<Fault> {
    let name = object["kind"]
        .as_str()
        .filter(|name| name.starts_with("Azure") && group_of(object) == GROUP)?;
    let known = Kind::ALL.map(Kind::name);
    let remedy = match structure::closest(name, known) {
        Some(meant) => format!("did you mean {meant}?"),
        None => format!("use one of {}", known.join(", ")),
    };
    Some(Fault::new(
        "kind",
        format!("{name} is not a kind that this provider serves"),
        remedy,
    ))
}

/// A closed gate stops new objects only: those that exist must remain deletable.
fn closed_gate(kind: Kind, gates: &Gates) -> Option<Fault> {
    let gate = match kind {
        Kind::Cluster | Kind::ClusterTemplate | Kind::ClusterIdentity => return None,
        Kind::Machine | Kind::MachineTemplate => return None,
        kind if kind.embeds_resources() => Gate::AsoApi,
        _ => Gate::MachinePool,
    };
    (!gates.enabled(gate)).then(|| {
        let gate = gate.name();
        let remedy = format!("run the manager with --feature-gates={gate}=true");
        Fault::new(
            "kind",
            format!("{kind} needs the feature gate {gate}"),
            remedy,
        )
    })
}

fn update_faults(kind: Kind, old: &Value, new: &Value, context: &Context) -> Vec<Fault> {
    // A default that is newer than the stored object is no change to it.
    let mut defaulted = old.clone();
    default(&mut defaulted, Some(old), String::new);
    if old["spec"] == new["spec"] || defaulted["spec"] == new["spec"] {
        return Vec::new();
    }
    let known = value_faults(kind, &defaulted, context);
    let mut faults = value_faults(kind, new, context);
    faults.retain(|fault| !known.contains(fault));

    // ClusterClass tries a changed template out this way, to learn whether it must make a new one.
    let is_trial = context.dry_run
        && new["metadata"]["annotations"]
            .get(annotation::TOPOLOGY_DRY_RUN)
            .is_some();
    if !(is_trial && kind.is_template()) {
        faults.extend(change_faults(kind, &defaulted, new));
    }
    faults
}

/// The faults of an object by itself.
fn value_faults(kind: Kind, object: &Value, context: &Context) -> Vec<Fault> {
    let (sound, mut faults) = structure::check(kind, object);
    let object = &instance(kind, &sound);
    let mut check = Check::new(kind);
    match kind {
        Kind::Cluster | Kind::ClusterTemplate => typed(&mut check, object, |check, object| {
            cluster::values(check, object, &context.gates)
        }),
        Kind::ClusterIdentity => typed(&mut check, object, identity::values),
        Kind::Machine | Kind::MachineTemplate => typed(&mut check, object, machine::values),
        Kind::MachinePool => typed(&mut check, object, |check, object| {
            scale_set::values(check, object, context)
        }),
        Kind::MachinePoolMachine => {}
        Kind::ManagedCluster | Kind::ManagedClusterTemplate => {}
        Kind::ManagedControlPlane | Kind::ManagedControlPlaneTemplate => {
            typed(&mut check, object, |check, object| {
                control_plane::values(check, object, context)
            });
        }
        Kind::ManagedMachinePool | Kind::ManagedMachinePoolTemplate => {
            typed(&mut check, object, |check, object| {
                machine_pool::values(check, object, context)
            });
        }
        _ => embedded::values(&mut check, kind, &object["spec"], context),
    }
    // A field that had to be replaced with a stand-in has been reported already.
    let mut found = check.into_faults();
    found.retain(|fault| !faults.iter().any(|earlier| earlier.covers(&fault.field)));
    faults.extend(found);
    faults
}

fn change_faults(kind: Kind, old: &Value, new: &Value) -> Vec<Fault> {
    let [old, new] = [old, new].map(|object| instance(kind, object));
    let mut check = Check::new(kind);
    let edit = check::Edit {
        old: &old,
        new: &new,
    };
    match kind {
        Kind::Cluster | Kind::ClusterTemplate => cluster::changes(&mut check, edit),
        Kind::ClusterIdentity => check.fixed(edit, &["spec.type"]),
        Kind::Machine | Kind::MachineTemplate => machine::changes(&mut check, edit),
        Kind::MachinePool => scale_set::changes(&mut check, edit),
        Kind::MachinePoolMachine => check.fixed_once_set(edit, &["spec.providerID"]),
        Kind::ManagedControlPlane | Kind::ManagedControlPlaneTemplate => {
            control_plane::changes(&mut check, edit)
        }
        Kind::ManagedMachinePool | Kind::ManagedMachinePoolTemplate => {
            machine_pool::changes(&mut check, edit)
        }
        _ => {}
    }
    check.into_faults()
}

/// The object itself, or what a template would make, so that both go through the same rules.
fn instance(kind: Kind, object: &Value) -> Value {
    if kind.is_template() {
        let spec = object
            .pointer("/spec/template/spec")
            .cloned()
            .unwrap_or_else(|| json!({}));
        json!({"metadata": object["metadata"], "spec": spec})
    } else {
        object.clone()
    }
}

fn typed<T: DeserializeOwned>(
    check: &mut Check,
    object: &Value,
    rules: impl FnOnce(&mut Check, &T),
) {
    match parse(object) {
        Ok(object) => rules(check, &object),
        Err(fault) => check.add(fault),
    }
}

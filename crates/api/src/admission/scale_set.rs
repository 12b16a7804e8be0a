//! The defaults and rules for AzureMachinePool and AzureMachinePoolMachine.

use capz_json::text;
use serde_json::{Value, json};

use super::check::Check;
use super::defaults::fill;
use super::update::{Field, Update, fields};
use super::{Context, vm};
use crate::infrastructure::{AzureMachinePool, Kind, OrchestrationMode, RollingUpdate};
use crate::version;

/// Azure adds six characters to make a host name, which may have 64.
const MAX_NAME_LEN: usize = 58;
/// The number of tags that the controller adds: name, role, two ownership tags and the hash of the
/// bootstrap data.
const RESERVED_TAGS: usize = 5;
/// The first release whose cloud provider supports Flexible scale sets.
const FIRST_FLEXIBLE: semver::Version = semver::Version::new(1, 26, 0);

pub(super) fn default(spec: &mut Value, old: Option<&Value>, ssh_key: impl FnOnce() -> String) {
    if let Some(template) = spec.get_mut("template").filter(|found| found.is_object()) {
        let old = old.map(|old| &old["template"]);
        vm::default_vm(template, old, ssh_key);
        vm::default_non_template(template);
        // Keep the subnets that the controller chose, which a reapplied manifest lacks.
        let interfaces = template.get_mut("networkInterfaces");
        let interfaces = interfaces.and_then(Value::as_array_mut);
        for (index, interface) in interfaces.into_iter().flatten().enumerate() {
            let earlier = old.map(|old| &old["networkInterfaces"][index]["subnetName"]);
            fill(interface, "subnetName", earlier.map_or("", text));
        }
    }
    vm::default_identity(spec, old);
}

pub(super) fn validate(check: &mut Check, pool: &AzureMachinePool, context: &Context) {
    let spec = &pool.spec;
    let remedy = "set it to the cluster's region";
    check.required("spec.location", &spec.location, remedy);
    vm::validate(check, "spec.template", &spec.template.vm);
    vm::identity(check, &spec.identity);
    check.tags("spec.additionalTags", &spec.additional_tags, RESERVED_TAGS);
    let field = "spec.template.terminateNotificationTimeout";
    check.within(field, spec.template.terminate_notification_timeout, 5..=15);
    let domains = spec.platform_fault_domain_count;
    check.within("spec.platformFaultDomainCount", domains, 1..=5);
    rolling_update(check, &spec.strategy.rolling_update);
    name(check, pool);
    if spec.orchestration_mode == OrchestrationMode::Flexible {
        flexible(check, pool, context);
    }
}

fn rolling_update(check: &mut Check, rolling_update: &RollingUpdate) {
    let limits = [
        ("maxSurge", &rolling_update.max_surge),
        ("maxUnavailable", &rolling_update.max_unavailable),
    ];
    let field = |name| format!("spec.strategy.rollingUpdate.{name}");
    for (name, limit) in limits {
        if limit.hundredths_of(1).is_none() {
            let problem = format!("{} is not a number of instances", json!(limit));
            let remedy = "write a number from 0 up without quotes, or a percentage such as 25%";
            check.refuse(&field(name), problem, remedy);
        }
    }
}

fn name(check: &mut Check, pool: &AzureMachinePool) {
    let (field, name) = ("metadata.name", pool.scale_set_name());
    if name.len() > MAX_NAME_LEN {
        let problem = format!("has {} characters, too many for a scale set", name.len());
        check.refuse(field, problem, format!("use at most {MAX_NAME_LEN}"));
    }
    let is_valid = !pool.spec.template.vm.is_windows() || vm::is_windows_name(&name);
    let what = "the start of a Windows computer's name";
    let remedy = "leave out dots, and include a letter";
    check.format(field, &name, is_valid, what, remedy);
}

/// Refuses Flexible mode if the pool's MachinePool has too old a Kubernetes version.
fn flexible(check: &mut Check, pool: &AzureMachinePool, context: &Context) {
    let owners = context.machine_pools.iter().filter(|owner| {
        let reference = owner.infrastructure_ref();
        reference.kind == Kind::MachinePool.name() && reference.name == pool.name()
    });
    for owner in owners {
        let (name, given) = (owner.name(), owner.version().unwrap_or_default());
        if version::parse(given).is_some_and(|version| version < FIRST_FLEXIBLE) {
            let problem = format!("is Flexible, but MachinePool {name} has Kubernetes {given}");
            let remedy = format!("use v{FIRST_FLEXIBLE} or later, or Uniform");
            check.refuse("spec.orchestrationMode", problem, remedy);
        }
    }
}

fields! {
    MachinePool {
        IMMUTABLE_ONCE_SET = [
            "spec.systemAssignedIdentityRole.name", "spec.template.disableVMBootstrapExtension",
        ];
        IMMUTABLE_ONCE_CREATED = [
            "spec.location", "spec.orchestrationMode", "spec.template.osDisk.osType",
        ];
        PROVIDER_ID = "spec.providerID";
        SPOT_OPTIONS = "spec.template.spotVMOptions";
    }
    MachinePoolMachine {
        INSTANCE_PROVIDER_ID = "spec.providerID";
    }
}

pub(super) fn validate_update(check: &mut Check, update: Update) {
    check.immutable_once_set(update, IMMUTABLE_ONCE_SET);
    // Azure accepts the fields below only at creation. Until then, a mistake can still be corrected.
    if !update.at(PROVIDER_ID).was_set() {
        return;
    }
    check.immutable(update, IMMUTABLE_ONCE_CREATED);
    let spot = update.at(SPOT_OPTIONS);
    if spot.old.is_object() != spot.new.is_object() {
        let problem = "cannot be added to a scale set or removed from one";
        check.refuse(&spot.path, problem, "create another pool");
    }
}

pub(super) fn validate_instance_update(check: &mut Check, update: Update) {
    check.immutable_once_set(update, INSTANCE_PROVIDER_ID);
}

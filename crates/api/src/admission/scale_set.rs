//! The defaults and rules for AzureMachinePool and AzureMachinePoolMachine.

use serde_json::{Value, json};

use super::check::{Check, Edit};
use super::defaults::fill;
use super::{Context, vm};
use crate::infrastructure::{AzureMachinePool, Kind, OrchestrationMode, RollingUpdate};
use crate::version;

/// Azure adds six characters to make a host name, which may have 64.
const LONGEST_NAME: usize = 58;
/// Name, role, two tags of ownership, and the hash of the bootstrap data.
const OUR_TAGS: usize = 5;
/// The first release whose cloud provider knows Flexible scale sets.
const FIRST_FLEXIBLE: semver::Version = semver::Version::new(1, 26, 0);

pub(super) fn default(spec: &mut Value, old: Option<&Value>, ssh_key: impl FnOnce() -> String) {
    if let Some(template) = spec.get_mut("template").filter(|found| found.is_object()) {
        vm::default_vm(template, old.map(|old| &old["template"]), ssh_key);
        vm::default_machine(template);
        // The controller chose them, so the manifest does not have them.
        let interfaces = template
            .get_mut("networkInterfaces")
            .and_then(Value::as_array_mut);
        for (index, interface) in interfaces.into_iter().flatten().enumerate() {
            let earlier = old.map(|old| &old["template"]["networkInterfaces"][index]["subnetName"]);
            fill(
                interface,
                "subnetName",
                earlier.and_then(Value::as_str).unwrap_or_default(),
            );
        }
    }
    vm::default_identity(spec, old);
}

pub(super) fn values(check: &mut Check, pool: &AzureMachinePool, context: &Context) {
    let spec = &pool.spec;
    let remedy = "set it to the cluster's region";
    check.required("spec.location", &spec.location, remedy);
    vm::values(check, "spec.template", &spec.template.vm);
    vm::identity(check, &spec.identity);
    check.tags("spec.additionalTags", &spec.additional_tags, OUR_TAGS);
    check.within(
        "spec.template.terminateNotificationTimeout",
        spec.template.terminate_notification_timeout,
        5..=15,
    );
    let domains = spec.platform_fault_domain_count.map(i64::from);
    check.within("spec.platformFaultDomainCount", domains, 1..=5);
    pace(check, &spec.strategy.rolling_update);
    name(check, pool);
    if spec.orchestration_mode == OrchestrationMode::Flexible {
        flexible(check, pool, context);
    }
}

fn pace(check: &mut Check, pace: &RollingUpdate) {
    let shares = [
        ("maxSurge", &pace.max_surge),
        ("maxUnavailable", &pace.max_unavailable),
    ];
    let field = |name| format!("spec.strategy.rollingUpdate.{name}");
    for (name, share) in shares {
        if share.hundredths_of(1).is_none() {
            let problem = format!("{} is not a number of instances", json!(share));
            let remedy = "write a number from 0 up without quotes, or a percentage such as 25%";
            check.refuse(&field(name), problem, remedy);
        }
    }
}

fn name(check: &mut Check, pool: &AzureMachinePool) {
    let (field, name) = ("metadata.name", pool.scale_set_name());
    if name.len() > LONGEST_NAME {
        check.refuse(
            field,
            format!("has {} characters, too many for a scale set", name.len()),
            format!("use at most {LONGEST_NAME}"),
        );
    }
    check.form(
        field,
        &name,
        !pool.spec.template.vm.is_windows() || vm::is_windows_name(&name),
        "the start of a Windows computer's name",
        "leave out dots, and include a letter",
    );
}

fn flexible(check: &mut Check, pool: &AzureMachinePool, context: &Context) {
    let owners = context.machine_pools.iter().filter(|owner| {
        let reference = owner.infrastructure_ref();
        reference.kind == Kind::MachinePool.name() && reference.name == pool.name()
    });
    for owner in owners {
        let given = owner.version().unwrap_or_default();
        if version::parse(given).is_some_and(|version| version < FIRST_FLEXIBLE) {
            check.refuse(
                "spec.orchestrationMode",
                format!(
                    "is Flexible, but MachinePool {} has Kubernetes {given}",
                    owner.name()
                ),
                format!("use v{FIRST_FLEXIBLE} or later, or Uniform"),
            );
        }
    }
}

pub(super) fn changes(check: &mut Check, edit: Edit) {
    check.fixed_once_set(
        edit,
        &[
            "spec.systemAssignedIdentityRole.name",
            "spec.template.disableVMBootstrapExtension",
        ],
    );
    // Azure takes these only at creation. Until then, a mistake can still be corrected.
    if !edit.at("spec.providerID").was_set() {
        return;
    }
    check.fixed(
        edit,
        &[
            "spec.location",
            "spec.orchestrationMode",
            "spec.template.osDisk.osType",
        ],
    );
    let field = "spec.template.spotVMOptions";
    let Edit { old, new } = edit.at(field);
    if old.is_object() != new.is_object() {
        let problem = "cannot be added to a scale set or removed from one";
        check.refuse(field, problem, "create another pool");
    }
}

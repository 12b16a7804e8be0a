//! `capz manifests`: the manifests that install the provider, for kubectl or for clusterctl.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use capz_api::Fault;
use capz_api::features::{Gate, Gates};
use capz_provider::install::{self, Workload};
use include_dir::{Dir, include_dir};
use serde_json::{Value, json};

use super::manager::Operator;
use crate::manifests::{Manifests, Problems, Substitution, Variables};
use crate::terminal;

static TEMPLATES: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../templates");
/// The example that `clusterctl generate cluster` takes when no flavour is named.
const DEFAULT_FLAVOUR: &str = "self-managed.yaml";
/// The example of `sandbox up --openshift`. Its namespaces are fixed, so it is not offered as a
/// flavour.
const SANDBOX_ONLY_TEMPLATE: &str = "openshift.yaml";
const OPENING: &str = "CLUSTERCTL_VARIABLE_";
const EMPTY_DEFAULT: &str = "_WITH_EMPTY_DEFAULT";
/// `cargo xtask image` builds for the machine that it runs on.
const OWN_ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") {
    "arm64"
} else {
    "amd64"
};

/// Print the manifests that install the provider, or write a clusterctl repository
#[derive(clap::Args)]
#[command(after_help = "Examples:
  capz manifests --image registry.example/capz:v1 | kubectl apply --server-side -f -
  capz manifests --image registry.example/capz:v1 --repository ~/capz-repository
  capz manifests --image registry.example/capz:v1 --repository ~/capz-repository --settings settings.yaml --replicas 2
  capz manifests --image registry.example/capz:v1 --openshift | oc apply --server-side -f -

Printed manifests take clusterctl's variables, such as EXP_EDGEZONE, from the environment.
With --openshift, only CAPZ_DIAGNOSTICS_ADDRESS and CAPZ_INSECURE_DIAGNOSTICS apply.")]
pub(crate) struct Args {
    /// Write a clusterctl repository into this folder
    #[arg(long, value_name = "DIR")]
    repository: Option<PathBuf>,

    /// Install only what OpenShift lacks: the sync between its Machine API and Cluster API, and autoscaling
    #[arg(long, conflicts_with_all = ["repository", "service_operator"])]
    openshift: bool,

    /// The manager's image, with its registry
    #[arg(long, value_name = "REF", default_value = concat!("localhost/capz-rs:v", env!("CARGO_PKG_VERSION")), value_parser = image)]
    image: String,

    /// The image's architecture; the manager runs only on nodes that have it
    #[arg(long, value_name = "ARCH", default_value = OWN_ARCHITECTURE, value_parser = ["amd64", "arm64"])]
    architecture: String,

    /// Who reconciles the objects of Azure Service Operator; with external, none of its CRDs are installed
    #[arg(long, value_name = "MODE", default_value = "builtin")]
    service_operator: Operator,

    /// Parts of the Deployment and the ServiceAccount to merge in, as capz preflight --save writes them
    #[arg(long, value_name = "FILE")]
    settings: Vec<PathBuf>,

    /// How many managers to run; more than one get a PodDisruptionBudget [default: as in the settings, or 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    replicas: Option<u16>,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    match &args.repository {
        Some(dir) => write_repository(args, dir)?,
        None => print(args)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Prints the manifests, unless a boolean variable is invalid: that would give a crash-looping pod.
fn print(args: &Args) -> anyhow::Result<()> {
    let invalid = RefCell::new(Vec::new());
    let variable = |name: &str, default: &str| {
        let value = super::manager::variable(name).unwrap_or_else(|| default.to_owned());
        if default.parse::<bool>().is_ok() && !is_boolean(name, &value) {
            invalid.borrow_mut().push(format!("{name}={value:?}"));
        }
        value
    };
    let text = components(args, &variable)?;
    let invalid = invalid.into_inner().join(", ");
    ensure!(
        invalid.is_empty(),
        "the manager would not start with {invalid}; give true or false"
    );
    terminal::print(&text).map(drop)
}

/// Whether the manager accepts `value` as a boolean. Feature gates accept more spellings than flags.
fn is_boolean(name: &str, value: &str) -> bool {
    // All gates parse their value alike, so any gate serves for the test.
    let gate = format!("{}={value}", Gate::EdgeZone.name());
    let is_gate = name.starts_with("EXP_") && !value.contains(',') && gate.parse::<Gates>().is_ok();
    is_gate || value.parse::<bool>().is_ok()
}

fn components(args: &Args, variable: &dyn Fn(&str, &str) -> String) -> anyhow::Result<String> {
    let external_operator = args.service_operator.is_external();
    let workload = Workload {
        image: &args.image,
        architecture: &args.architecture,
        external_operator,
        variable,
    };
    let mut objects = match args.openshift {
        true => crate::install::for_openshift(&workload),
        false => [
            crate::install::objects(external_operator),
            workload.objects(),
        ]
        .concat(),
    };
    apply_settings(&mut objects, args)?;
    let deployment = objects.iter_mut().find(|it| it["kind"] == "Deployment");
    let deployment = deployment.context("there is no Deployment")?;
    if let Some(given) = args.replicas {
        deployment["spec"]["replicas"] = given.into();
    }
    if install::settings::has_replicas(deployment)? {
        objects.push(install::disruption_budget());
    }
    yaml(&objects)
}

fn apply_settings(objects: &mut [Value], args: &Args) -> Result<(), Problems> {
    let files = &args.settings;
    if files.is_empty() {
        return Ok(());
    }
    let manifests = Manifests::read(files, Variables::default().filling(Substitution::Never))?;
    let problems = manifests.documents.iter().filter_map(|document| {
        let applied = install::settings::apply(objects, &document.object)
            .and_then(|()| check_flags(&document.object, args.openshift));
        applied.err().map(|fault| document.problem(fault))
    });
    Problems(problems.collect()).or(())
}

fn check_flags(settings: &Value, is_for_openshift: bool) -> Result<(), Fault> {
    let (arguments, field) = (
        &install::settings::container(settings)["args"],
        "spec.template.spec.containers[0].args",
    );
    if capz_json::items(arguments).any(|it| {
        capz_json::text(it).starts_with("--service-operator=") || it == "--service-operator"
    }) {
        return Err(Fault::new(
            field,
            "has --service-operator, which also decides about the CRDs",
            "give it to capz manifests",
        ));
    }
    for fixed in crate::install::openshift_flags()
        .iter()
        .filter(|_| is_for_openshift)
    {
        let name = fixed.split('=').next();
        let mut given = capz_json::items(arguments).map(capz_json::text);
        if let Some(other) = given.find(|it| it.split('=').next() == name && it != fixed) {
            let problem =
                format!("has {other}, but the objects for OpenShift are made for {fixed}");
            return Err(Fault::new(field, problem, "remove it"));
        }
    }
    let refusal = super::manager::refusal(arguments);
    refusal.map_or(Ok(()), |it| {
        Err(Fault::new(
            field,
            format!("would stop the manager: {it}"),
            "see capz manager --help",
        ))
    })
}

fn write_repository(args: &Args, base: &Path) -> anyhow::Result<()> {
    let major = env!("CARGO_PKG_VERSION_MAJOR").parse::<u64>()?;
    let minor = env!("CARGO_PKG_VERSION_MINOR").parse::<u64>()?;
    let version = concat!("v", env!("CARGO_PKG_VERSION"));
    let dir = std::path::absolute(base.join(install::PROVIDER).join(version))?;
    let write = |name: &str, content: &[u8]| {
        let file = dir.join(name);
        let written = std::fs::create_dir_all(&dir).and_then(|()| std::fs::write(&file, content));
        let file = file.display();
        written.with_context(|| format!("cannot write {file}; choose another --repository"))
    };

    // clusterctl substitutes variables before it parses the YAML, so any other `$` is doubled. It treats
    // `${NAME:=}` as having no default, so an empty default is written as `""`, and must not be inside
    // other quotes. Until the text is finished, plain words stand for the parts of a variable.
    let variable = |name: &str, default: &str| match default {
        "" => format!("{OPENING}{name}{EMPTY_DEFAULT}"),
        default => format!("{OPENING}{name}:={default}}}"),
    };
    let text = components(args, &variable)?
        .replace('$', "$$")
        .replace(OPENING, "${")
        .replace(EMPTY_DEFAULT, ":=\"\"}");
    write("infrastructure-components.yaml", text.as_bytes())?;

    let metadata = json!({"apiVersion": "clusterctl.cluster.x-k8s.io/v1alpha3", "kind": "Metadata", "releaseSeries": release_series(major, minor)});
    write("metadata.yaml", yaml(&[metadata])?.as_bytes())?;
    for template in TEMPLATES.files() {
        let name = template.path().to_string_lossy();
        match &*name {
            DEFAULT_FLAVOUR => write("cluster-template.yaml", template.contents())?,
            SANDBOX_ONLY_TEMPLATE => {}
            _ => write(&format!("cluster-template-{name}"), template.contents())?,
        }
    }

    eprintln!("Wrote azure:{version}. Add this to clusterctl's configuration:");
    let provider = json!({"name": "azure", "type": "InfrastructureProvider", "url": dir.join("infrastructure-components.yaml")});
    terminal::print(&yaml(&[json!({"providers": [provider]})])?).map(drop)
}

/// The series of this major version up to `minor`, and then upstream's, newest first. clusterctl refuses
/// to install a release whose series is not listed, and to upgrade from one.
fn release_series(major: u64, minor: u64) -> Vec<Value> {
    // There was no 2.0: the first release is v2.1.0 to clusterctl.
    let first = if major == 2 { minor.min(1) } else { 0 };
    let series = |major: u64, contract: &'static str| move |minor: u64| json!({"major": major, "minor": minor, "contract": contract});
    let upstream = install::UPSTREAM_MINORS.rev().map(series(1, "v1beta1"));
    (first..=minor)
        .rev()
        .map(series(major, "v1beta2"))
        .chain(upstream)
        .collect()
}

pub(super) fn yaml(objects: &[Value]) -> anyhow::Result<String> {
    let documents = objects.iter().map(serde_saphyr::to_string);
    Ok(documents.collect::<Result<Vec<_>, _>>()?.join("---\n"))
}

fn image(text: &str) -> Result<String, &'static str> {
    let is_plain = text
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c));
    let registry = text.split_once('/').unwrap_or_default().0;
    let has_registry = registry == "localhost" || registry.contains(['.', ':']);
    (is_plain && has_registry)
        .then(|| text.to_owned())
        .ok_or("give a whole reference, such as registry.example/capz:v1")
}

#[cfg(test)]
mod tests {
    use super::release_series;

    #[test]
    fn the_series_include_the_present_release_and_upstreams() {
        for (major, minor, expected) in [(2, 2, vec![2, 1]), (3, 0, vec![0]), (3, 1, vec![1, 0])] {
            let series = release_series(major, minor);
            let minors = Vec::from_iter(series.iter().filter_map(|it| it["minor"].as_u64()));
            assert_eq!(minors, [expected, (17..=28).rev().collect()].concat());
        }
    }
}

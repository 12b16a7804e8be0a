//! `capz manifests`: the manifests that install the provider, for kubectl or for clusterctl.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use capz_api::features::{Gate, Gates};
use capz_provider::install::{self, Workload};
use include_dir::{Dir, include_dir};
use serde_json::{Value, json};

use super::manager::Operator;
use crate::terminal;

static TEMPLATES: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../templates");
/// The example that `clusterctl generate cluster` takes when no flavour is named.
const DEFAULT_FLAVOUR: &str = "self-managed.yaml";
/// The example of `sandbox up --openshift`. Its namespaces are fixed, so it is not offered as a
/// flavour.
const SANDBOX_ONLY_TEMPLATE: &str = "openshift.yaml";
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

Printed manifests take clusterctl's variables, such as EXP_EDGEZONE, from the environment.")]
pub(crate) struct Args {
    /// Write a clusterctl repository into this folder
    #[arg(long, value_name = "DIR")]
    repository: Option<PathBuf>,

    /// The manager's image, with its registry
    #[arg(long, value_name = "REF", default_value = concat!("localhost/capz-rs:v", env!("CARGO_PKG_VERSION")), value_parser = image)]
    image: String,

    /// The image's architecture; the manager runs only on nodes that have it
    #[arg(long, value_name = "ARCH", default_value = OWN_ARCHITECTURE, value_parser = ["amd64", "arm64"])]
    architecture: String,

    /// Who reconciles the objects of Azure Service Operator; with external, none of its CRDs are installed
    #[arg(long, value_name = "MODE", default_value = "builtin")]
    service_operator: Operator,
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
    let mut objects = crate::install::objects(external_operator);
    objects.extend(workload.objects());
    yaml(&objects)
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

    // clusterctl treats `${NAME:=}` as having no default, and substitutes variables before it parses
    // the YAML. So an empty default is written as `""`, and must not be inside other quotes.
    // To keep the serialiser from quoting or escaping `${NAME:=""}`, it is given the plain word
    // `EMPTY_OR_NAME_END`, whose two ends are replaced in the finished text.
    let variable = |name: &str, default: &str| match default {
        "" => format!("EMPTY_OR_{name}_END"),
        default => format!("${{{name}:={default}}}"),
    };
    let text = components(args, &variable)?
        .replace("EMPTY_OR_", "${")
        .replace("_END\n", ":=\"\"}\n");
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

/// The series of this major version up to `minor`, newest first. clusterctl refuses a release whose
/// series is not listed.
fn release_series(major: u64, minor: u64) -> Vec<Value> {
    // There was no 2.0: the first release is v2.1.0 to clusterctl.
    let first = if major == 2 { minor.min(1) } else { 0 };
    (first..=minor)
        .rev()
        .map(|minor| json!({"major": major, "minor": minor, "contract": "v1beta2"}))
        .collect()
}

fn yaml(objects: &[Value]) -> anyhow::Result<String> {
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
    fn the_series_include_the_present_release() {
        for (major, minor, expected) in [(2, 2, vec![2, 1]), (3, 0, vec![0]), (3, 1, vec![1, 0])] {
            let series = release_series(major, minor);
            let minors = series.iter().filter_map(|it| it["minor"].as_u64());
            assert_eq!(Vec::from_iter(minors), expected);
        }
    }
}

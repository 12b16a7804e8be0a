//! `capz preflight`: what to fix before taking over from upstream, and the settings to install with.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use capz_provider::Finding;
use capz_provider::install::{DEPLOYMENT, NAMESPACE, settings};
use capz_provider::preflight::{self, Report};
use serde_json::{Value, json};

use super::manager::{self, Operator};
use super::{Output, findings, install};
use crate::kubeconfig;
use crate::manifests::{Manifests, Substitution, Variables};
use crate::terminal::{self, joined};

/// List what would not carry over from upstream's CAPZ and ASO; it only reads the cluster
#[derive(clap::Args)]
#[command(after_help = "Examples:
  capz preflight                               Exit with 1 if something would stop working
  capz preflight --save settings.yaml          Also save upstream's settings, for capz manifests --settings
  capz preflight --service-operator external   For those whose own ASO is to serve all kinds")]
#[command(mut_arg("namespace", |flag| flag.help("The provider's namespace").default_value(NAMESPACE)))]
pub(crate) struct Args {
    #[command(flatten)]
    cluster: kubeconfig::Args,

    /// Write the installed manager's flags, variables and placement to this file
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,

    /// Who will reconcile the objects of Azure Service Operator
    #[arg(long, value_name = "MODE", default_value = "builtin")]
    service_operator: Operator,

    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t = Output::Text)]
    output: Output,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let client = args.cluster.connect().await?;
    let namespace = client.default_namespace();
    let Report {
        mut findings,
        settings,
    } = preflight::check(&client, namespace, args.service_operator.is_external()).await?;
    let subject = format!("Deployment {namespace}/{DEPLOYMENT}");
    for refusal in settings
        .iter()
        .filter_map(|it| manager::refusal(&settings::container(it)["args"]))
    {
        findings.push(Finding::blocking(&subject, format!("our manager would not start with its flags: {refusal}; remove that from the Deployment")));
    }
    let text = install::yaml(&settings)?;
    match &args.save {
        Some(path) if has_other_settings(path, &settings) => findings.push(Finding::blocking(path.display().to_string(), "it has other settings, and was left as it is; delete it, or name another file with --save")),
        Some(path) => {
            let content = format!("# For capz manifests --settings. It is merged into the default install.\n{text}");
            std::fs::write(path, content).with_context(|| format!("cannot write {}; name another file with --save", path.display()))?;
        }
        None if settings.is_empty() => {}
        None => findings.push(Finding::blocking(&subject, "a default install would drop its settings; save them with --save FILE, and give that to capz manifests --settings")),
    }

    let blocking = findings.iter().filter(|finding| finding.blocks).count();
    terminal::print(&match args.output {
        Output::Json => terminal::json(&json!({"findings": findings, "settings": settings}))?,
        Output::Text => {
            let mut lines = findings::lines(&findings);
            if !settings.is_empty() {
                lines.push("Settings to carry over:".to_owned());
                lines.extend(
                    text.lines()
                        .map(|line| format!("  {}", crate::manifests::printable(line))),
                );
            }
            lines.push(format!(
                "Errors: {blocking}, warnings: {}.",
                findings.len() - blocking
            ));
            joined(lines)
        }
    })?;
    Ok(ExitCode::from(u8::from(blocking > 0)))
}

fn has_other_settings(path: &Path, settings: &[Value]) -> bool {
    let read = || {
        Manifests::read(
            &[path.to_owned()],
            Variables::default().filling(Substitution::Never),
        )
    };
    let is_same = |saved: Manifests| {
        saved.documents.is_empty() || saved.documents.iter().map(|it| &it.object).eq(settings)
    };
    path.exists() && !read().is_ok_and(is_same)
}

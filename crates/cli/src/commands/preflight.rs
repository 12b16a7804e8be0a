//! `capz preflight`: what to fix before taking over from upstream.

use std::process::ExitCode;

use capz_provider::install::NAMESPACE;

use super::Output;
use super::manager::Operator;
use crate::kubeconfig;
use crate::manifests::printable;
use crate::terminal::{self, joined};

/// List what would not carry over from upstream's CAPZ and ASO; it only reads
#[derive(clap::Args)]
#[command(after_help = "Examples:
  capz preflight                               Exit with 1 if something would stop working
  capz preflight --service-operator external   The same for those who keep their own ASO")]
#[command(mut_arg("namespace", |flag| flag.help("The provider's namespace").default_value(NAMESPACE)))]
pub(crate) struct Args {
    #[command(flatten)]
    cluster: kubeconfig::Args,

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
    let is_external = args.service_operator.is_external();
    let findings = capz_provider::preflight::check(&client, namespace, is_external).await?;
    let blocking = findings.iter().filter(|finding| finding.blocks).count();

    terminal::print(&match args.output {
        Output::Json => format!("{:#}\n", serde_json::json!({"findings": findings})),
        Output::Text => {
            let mut lines = Vec::new();
            for finding in &findings {
                let level = if finding.blocks { "error" } else { "warning" };
                lines.push(format!("{level}: {}", printable(&finding.subject)));
                lines.push(format!("  {}", printable(&finding.message)));
            }
            let others = findings.len() - blocking;
            lines.push(format!("Errors: {blocking}, warnings: {others}."));
            joined(lines)
        }
    })?;
    Ok(ExitCode::from(u8::from(blocking > 0)))
}

//! The flags for the cluster autoscaler that a ClusterAutoscaler runs. Their environment variables are
//! those of OpenShift's operator.

use capz_autoscaling::{Autoscaler, Provider};

#[derive(clap::Args)]
#[group(id = "autoscaler")]
#[command(next_help_heading = "Cluster autoscaler")]
pub(super) struct Args {
    /// Its image [default: Kubernetes' build for the cluster's minor version]
    #[arg(long, value_name = "REF", env = "CLUSTER_AUTOSCALER_IMAGE")]
    cluster_autoscaler_image: Option<String>,

    /// Its version, if the image's tag does not say [default: taken to be 1.36 or newer]
    #[arg(long, value_name = "VERSION", env = "CLUSTER_AUTOSCALER_VERSION", value_parser = version)]
    cluster_autoscaler_version: Option<String>,

    /// clusterapi or openshift [default: openshift for OpenShift's build on OpenShift]
    #[arg(long, value_name = "NAME", env = "CLUSTER_AUTOSCALER_CLOUD_PROVIDER")]
    cluster_autoscaler_cloud_provider: Option<Provider>,

    /// Where it runs [default: openshift-machine-api on OpenShift, else beside the manager]
    #[arg(long, value_name = "NAME", env = "CLUSTER_AUTOSCALER_NAMESPACE")]
    cluster_autoscaler_namespace: Option<String>,

    /// Its log level, unless the ClusterAutoscaler has one [default: 1]
    #[arg(long, value_name = "LEVEL", env = "CLUSTER_AUTOSCALER_VERBOSITY")]
    cluster_autoscaler_verbosity: Option<u8>,

    /// One further argument for it; may be repeated
    #[arg(
        long,
        value_name = "ARG",
        env = "CLUSTER_AUTOSCALER_EXTRA_ARGS",
        allow_hyphen_values = true
    )]
    cluster_autoscaler_extra_arg: Vec<String>,
}

impl Args {
    pub(super) fn settings(&self) -> Autoscaler {
        let given = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
        let extra = self.cluster_autoscaler_extra_arg.iter();
        Autoscaler {
            namespace: given(&self.cluster_autoscaler_namespace),
            image: given(&self.cluster_autoscaler_image),
            provider: self.cluster_autoscaler_cloud_provider,
            version: given(&self.cluster_autoscaler_version),
            verbosity: self.cluster_autoscaler_verbosity,
            extra_args: extra.filter(|arg| !arg.is_empty()).cloned().collect(),
        }
    }
}

fn version(text: &str) -> Result<String, &'static str> {
    let is_known = capz_api::version::parse(text).is_some_and(|version| version.major == 1);
    let is_valid = is_known || text.is_empty();
    is_valid
        .then(|| text.to_owned())
        .ok_or("give a version of Kubernetes, such as 1.35")
}

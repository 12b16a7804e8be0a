//! Builds the autoscaler's command line. A field that is not set produces no flag.

use std::fmt::Display;

use capz_api::autoscaling::{ClusterAutoscalerSpec, Expander, ResourceRange, ScaleDown, Switch};

use crate::context::Context;

/// Node labels that differ between otherwise similar node groups on Azure.
const AZURE_LABELS: [&str; 3] = [
    "topology.disk.csi.azure.com/zone",
    "agentpool",
    "kubernetes.azure.com/agentpool",
];

struct Args(Vec<String>);

impl Args {
    /// Adds the flag once for each value.
    fn add(&mut self, flag: &str, values: impl IntoIterator<Item = impl Display>) {
        let flags = values.into_iter().map(|value| format!("--{flag}={value}"));
        self.0.extend(flags);
    }
}

/// `discovery` limits which Cluster API node groups the autoscaler sees.
pub(super) fn args(
    spec: &ClusterAutoscalerSpec,
    ctx: &Context,
    discovery: Option<String>,
) -> Vec<String> {
    let (release, given) = (&ctx.release, &ctx.settings.autoscaler);
    let switches = ["--logtostderr", "--record-duplicated-events"];
    let mut args = Args(switches.map(str::to_owned).into());
    args.add("cloud-provider", [release.provider]);
    args.add("namespace", [&release.namespace]);
    // Long enough to outlast a restart of the only API server.
    args.add("leader-elect-lease-duration", ["137s"]);
    args.add("leader-elect-renew-deadline", ["107s"]);
    args.add("leader-elect-retry-period", ["26s"]);
    args.add("max-bulk-soft-taint-count", [0]);
    args.add("kube-api-content-type", ["application/json"]);
    let discovery = discovery.map(|terms| format!("clusterapi:{terms}"));
    args.add("node-group-auto-discovery", discovery);
    let requests = ctx.platform.has_provisioning_requests.then_some(true);
    args.add("enable-provisioning-requests", requests);

    args.add("startup-taint", &spec.startup_taints);
    args.add("max-graceful-termination-sec", spec.max_pod_grace_period);
    args.add("max-node-provision-time", &spec.max_node_provision_time);
    let cutoff = spec.pod_priority_threshold;
    args.add("expendable-pods-priority-cutoff", cutoff);
    let limits = &spec.resource_limits;
    let range = |range: ResourceRange| format!("{}:{}", range.min, range.max);
    args.add("max-nodes-total", limits.max_nodes_total);
    args.add("cores-total", limits.cores.map(range));
    args.add("memory-total", limits.memory.map(range));
    for gpu in &limits.gpus {
        let limit = format!("{}:{}:{}", gpu.type_, gpu.min, gpu.max);
        args.add("gpu-total", [limit]);
    }
    if let Some(down) = &spec.scale_down {
        scale_down(&mut args, down);
    }
    let delay = &spec.scale_up.new_pod_scale_up_delay;
    args.add("new-pod-scale-up-delay", delay);
    let balance = spec.balance_similar_node_groups;
    args.add("balance-similar-node-groups", balance);
    if balance.is_some() {
        args.add("balancing-ignore-label", AZURE_LABELS);
    }
    let ignore = spec.ignore_daemonsets_utilization;
    args.add("ignore-daemonsets-utilization", ignore);
    let skip = spec.skip_nodes_with_local_storage;
    args.add("skip-nodes-with-local-storage", skip);
    args.add("balancing-ignore-label", &spec.balancing_ignored_labels);
    let verbosity = given.verbosity.unwrap_or(1).into();
    args.add("v", [spec.log_verbosity.unwrap_or(verbosity)]);
    let expanders = spec.expanders.iter().map(|expander| match expander {
        Expander::LeastWaste => "least-waste",
        Expander::Priority => "priority",
        Expander::Random => "random",
    });
    let expanders = expanders.collect::<Vec<_>>().join(",");
    args.add("expander", Some(expanders).filter(|list| !list.is_empty()));
    let enforce = spec.enforce_node_group_min_size.map(is_on);
    args.add("enforce-node-group-min-size", enforce);

    // The kubelet would read `$(NAME)` in a user's text as a variable.
    let generated = args.0.iter().map(|arg| arg.replace('$', "$$"));
    generated.chain(given.extra_args.iter().cloned()).collect()
}

fn scale_down(args: &mut Args, down: &ScaleDown) {
    args.add("scale-down-enabled", [down.enabled]);
    if down.enabled {
        args.add("scale-down-delay-after-add", &down.delay_after_add);
        args.add("scale-down-delay-after-delete", &down.delay_after_delete);
        args.add("scale-down-delay-after-failure", &down.delay_after_failure);
        args.add("scale-down-unneeded-time", &down.unneeded_time);
        let threshold = &down.utilization_threshold;
        args.add("scale-down-utilization-threshold", threshold);
        let cordon = down.cordon_node_before_terminating.map(is_on);
        args.add("cordon-node-before-terminating", cordon);
    }
}

fn is_on(switch: Switch) -> bool {
    switch == Switch::Enabled
}

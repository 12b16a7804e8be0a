//! Warnings about risks that depend on things the check cannot see.

use super::Question;
use super::model::ClusterModel;
use super::timeline::{KEEP_LOGIN, PROVIDER_GONE, PROVIDER_OFF};
use crate::kubeadm::{Flags, Process};
use crate::objects::join_first_few;
use crate::options::PREFIX;
use crate::{Component, LABEL, MANAGED, Minor, delivery, is_managed};

pub(super) fn of(model: &ClusterModel, to: Minor, question: &Question) -> Vec<String> {
    let warnings = [
        registry_login(model, to),
        no_provider(model),
        two_controllers(model),
        unverified_drivers(model, to, question),
        beta_labels(model, to),
        topology(model),
    ];
    warnings.into_iter().flatten().collect()
}

fn registry_login(model: &ClusterModel, to: Minor) -> Option<String> {
    let kubelets = model.volume_handlers().filter(|(location, now)| {
        let flags = model.flags(location);
        let is_kept = flags.gate(KEEP_LOGIN) == Some(false);
        let ends = if is_kept { PROVIDER_GONE } else { PROVIDER_OFF };
        location.process == Process::Kubelet
            && (*now < ends && ends <= to)
            && flags.get("image-credential-provider-config").is_none()
    });
    let objects = model.titles(kubelets.map(|(location, _)| location));
    let registries = model.workload.map(|it| Vec::from_iter(&it.registries));
    let registries_note = (registries.filter(|registries| !registries.is_empty()))
        .map(|registries| format!(" (pods pull from {})", join_first_few(&registries)));
    (!objects.is_empty()).then(|| format!(
        "the kubelet's own login to Azure Container Registry goes with the in-tree provider, so private ACR images{} \
         then need a pull secret or the kubelet credential provider; set that up in {} as the template self-managed-acr.yaml does",
        registries_note.unwrap_or_default(),
        objects.join(", ")
    ))
}

fn no_provider(model: &ClusterModel) -> Option<String> {
    let is_external = |process| model.flags_of(process).any(Flags::is_external);
    let lacks = |component, process| is_external(process) && !model.installed.contains(&component);
    let lacks_controller = lacks(Component::ControllerManager, Process::ControllerManager);
    let remedy = format!("label the Cluster {LABEL}={MANAGED}");
    let Some(workload) = model.workload else {
        let missing = lacks_controller || lacks(Component::NodeManager, Process::Kubelet);
        return missing.then(|| format!(
            "these files use the external provider without installing all of it; unless cloud-controller-manager and \
             cloud-node-manager are there already, new Nodes never become usable: {remedy}"
        ));
    };
    match delivery::in_tree(&model.facts, workload) {
        Some(in_tree_user) if is_external(Process::ControllerManager) => Some(format!(
            "{in_tree_user} still has the in-tree provider; let the control plane's rollout finish before the next step"
        )),
        _ => lacks_controller.then(|| {
            format!(
                "no cloud controller runs, so load balancers and routes are not updated; {remedy}"
            )
        }),
    }
}

fn two_controllers(model: &ClusterModel) -> Option<String> {
    let controller = Component::ControllerManager;
    let mut parts = model.workload.iter().flat_map(|it| it.parts_of(controller));
    let running = parts.find(|part| !part.is_ours).map(|part| &part.title);
    let foreign = running.or(model.facts.foreign.components.get(&controller))?;
    model.facts.wants_in_tree.then(|| format!(
        "{foreign} puts a second cloud controller beside the in-tree one, and both will write to the load balancers; \
         stop it until the control plane is external"
    ))
}

fn unverified_drivers(model: &ClusterModel, to: Minor, question: &Question) -> Option<String> {
    let drivers = model.volumes.iter().filter(|volumes| {
        let migrates = |location, version| volumes.are_migrated(model.flags(location), version);
        model.workload.is_none()
            && model.installed.contains(&volumes.driver)
            && !question.installed.contains(&volumes.driver)
            && model
                .volume_handlers()
                .any(|(location, now)| migrates(location, to) && !migrates(location, now))
    });
    let drivers = Vec::from_iter(drivers.map(|volumes| volumes.driver.name()));
    (!drivers.is_empty()).then(|| format!(
        "these files install {}, which must run before the version changes; apply them first, and check the running cluster",
        drivers.join(" and ")
    ))
}

fn beta_labels(model: &ClusterModel, to: Minor) -> Option<String> {
    let volumes = &model.workload?.beta_affinities;
    (!volumes.is_empty() && to >= Minor(26) && !model.options.beta_topology_labels).then(|| format!(
        "the labels failure-domain.beta.kubernetes.io/* are in the node affinity of {}, and cloud-node-manager no longer sets them on new Nodes; \
         annotate the Cluster {PREFIX}beta-topology-labels=true{}",
        join_first_few(volumes),
        if is_managed(model.cluster()) { "" } else { ", or run your own cloud-node-manager with --enable-deprecated-beta-topology-labels" }
    ))
}

fn topology(model: &ClusterModel) -> Option<String> {
    let spec = &model.cluster()["spec"];
    (!spec["topology"].is_null() && !spec["controlPlaneRef"].is_null()).then(|| {
        "this Cluster's objects are generated, and Cluster API undoes changes to them; make any edit in the templates of its ClusterClass".to_owned()
    })
}

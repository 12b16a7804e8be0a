//! What may go wrong, depending on things that cannot be seen from here.

use super::Question;
use super::setup::Setup;
use super::timeline::{KEEP_LOGIN, PROVIDER_GONE, PROVIDER_OFF};
use crate::kubeadm::{EXTERNAL, Process};
use crate::objects::some_of;
use crate::options::PREFIX;
use crate::{Component, LABEL, MANAGED, Minor, delivery, is_managed};

pub(super) fn of(setup: &Setup, to: Minor, question: &Question) -> Vec<String> {
    let warnings = [
        registry_login(setup, to),
        no_provider(setup),
        two_controllers(setup),
        unverified_drivers(setup, to, question),
        beta_labels(setup, to),
        topology(setup),
    ];
    warnings.into_iter().flatten().collect()
}

fn registry_login(setup: &Setup, to: Minor) -> Option<String> {
    let kubelets = setup.volume_handlers().filter(|(place, now)| {
        let flags = setup.flags(place);
        let is_kept = flags.gate(KEEP_LOGIN) == Some(false);
        let ends = if is_kept { PROVIDER_GONE } else { PROVIDER_OFF };
        place.process == Process::Kubelet
            && (*now < ends && ends <= to)
            && flags.get("image-credential-provider-config").is_none()
    });
    let objects = setup.titles(kubelets.map(|(place, _)| place));
    let registries = setup
        .workload
        .map(|workload| Vec::from_iter(&workload.registries));
    let seen = (registries.filter(|registries| !registries.is_empty()))
        .map(|registries| format!(" (pods pull from {})", some_of(&registries)));
    (!objects.is_empty()).then(|| format!(
        "the kubelet's own login to Azure Container Registry goes with the in-tree provider, so private ACR images{} \
         then need a pull secret or the kubelet credential provider; set that up in {} as the template self-managed-acr.yaml does",
        seen.unwrap_or_default(),
        objects.join(", ")
    ))
}

fn no_provider(setup: &Setup) -> Option<String> {
    let is_external = |process| {
        setup
            .places_of(process)
            .any(|place| setup.flags(place).provider() == Some(EXTERNAL))
    };
    let lacks = |component, process| is_external(process) && !setup.installed.contains(&component);
    let lacks_controller = lacks(Component::ControllerManager, Process::ControllerManager);
    let remedy = format!("label the Cluster {LABEL}={MANAGED}");
    let Some(workload) = setup.workload else {
        let missing = lacks_controller || lacks(Component::NodeManager, Process::Kubelet);
        return missing.then(|| format!(
            "these files use the external provider without installing all of it; unless cloud-controller-manager and \
             cloud-node-manager are there already, new Nodes never become usable: {remedy}"
        ));
    };
    match delivery::in_tree(&setup.facts, workload) {
        Some(holder) if is_external(Process::ControllerManager) => Some(format!(
            "{holder} still has the in-tree provider; let the control plane's rollout finish before the next step"
        )),
        _ => lacks_controller.then(|| {
            format!(
                "no cloud controller runs, so load balancers and routes are not updated; {remedy}"
            )
        }),
    }
}

fn two_controllers(setup: &Setup) -> Option<String> {
    let controller = Component::ControllerManager;
    let running = setup
        .workload
        .and_then(|workload| workload.parts_of(controller).find(|part| !part.is_ours));
    let theirs =
        running
            .map(|part| &part.title)
            .or(setup.facts.claims.components.get(&controller))?;
    setup.facts.wants_in_tree.then(|| format!(
        "{theirs} puts a second cloud controller beside the in-tree one, and both will write to the load balancers; \
         stop it until the control plane is external"
    ))
}

fn unverified_drivers(setup: &Setup, to: Minor, question: &Question) -> Option<String> {
    let drivers = setup.volumes.iter().filter(|volumes| {
        let migrates = |place, version| volumes.are_migrated(setup.flags(place), version);
        setup.workload.is_none()
            && setup.installed.contains(&volumes.driver)
            && !question.installed.contains(&volumes.driver)
            && setup
                .volume_handlers()
                .any(|(place, now)| migrates(place, to) && !migrates(place, now))
    });
    let drivers = Vec::from_iter(drivers.map(|volumes| volumes.driver.name()));
    (!drivers.is_empty()).then(|| format!(
        "these files install {}, which must run before the version changes; apply them first, and check the running cluster",
        drivers.join(" and ")
    ))
}

fn beta_labels(setup: &Setup, to: Minor) -> Option<String> {
    let volumes = &setup.workload?.beta_affinities;
    (!volumes.is_empty() && to >= Minor(26) && !setup.options.beta_topology_labels).then(|| format!(
        "the labels failure-domain.beta.kubernetes.io/* place {}, and cloud-node-manager no longer sets them on new Nodes; \
         annotate the Cluster {PREFIX}beta-topology-labels=true{}",
        some_of(volumes),
        if is_managed(setup.cluster()) { "" } else { ", or give yours --enable-deprecated-beta-topology-labels" }
    ))
}

fn topology(setup: &Setup) -> Option<String> {
    let spec = &setup.cluster()["spec"];
    (!spec["topology"].is_null() && !spec["controlPlaneRef"].is_null()).then(|| {
        "this Cluster's objects are generated, and Cluster API undoes changes to them; make any edit in the templates of its ClusterClass".to_owned()
    })
}

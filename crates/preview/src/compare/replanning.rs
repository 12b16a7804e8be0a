//! Plans again with the resources that exist, since that changes the requests: AKS takes pools only in its
//! first one, for example.

use capz_plan::azure::{INTERFACES, SCALE_SETS, VIRTUAL_MACHINES};
use capz_plan::rehearsal::ScaleSetAnswers;

use super::Azure;
use crate::index::Existing;
use crate::{Draft, Finding, Findings, Planned, gaps};

pub(super) struct Replanned {
    pub(super) resources: Vec<Planned>,
    /// The faults are those that the first draft did not have.
    pub(super) findings: Findings,
}

impl Draft<'_> {
    /// `None` if nothing exists.
    pub(super) fn replanned(&self, azure: &Azure) -> Option<Replanned> {
        if !self.options.has_records && self.resources.iter().all(|it| azure.get(&it.id).is_none())
        {
            return None;
        }
        let mut findings = Findings::default();
        let resources = self.resources_of(&self.existing(azure), &mut findings);
        findings
            .faults
            .retain(|it| !self.tolerated.contains(&self.keyed(it.clone())));
        Some(Replanned {
            resources,
            findings,
        })
    }

    /// The resources, or the faults. With a management cluster, a fault makes only its own cluster unknown.
    pub(super) fn accepted(
        &self,
        mut new: Replanned,
        findings: &mut Findings,
    ) -> Result<Vec<Planned>, Vec<Finding>> {
        if !(self.options.has_records || new.findings.faults.is_empty()) {
            return Err(self.located(new.findings.faults));
        }
        new.findings.gaps.clear();
        let faults = gaps::tolerate(&self.objects, &mut new.findings).into_iter();
        findings
            .faults
            .extend(faults.filter(|it| self.is_object_in_scope(it.object)));
        findings.gaps.append(&mut new.findings.gaps);
        Ok(new.resources)
    }

    fn existing<'a>(&self, azure: &'a Azure) -> Existing<'a> {
        let mut existing = Existing::default();
        for (region, offer) in azure
            .live
            .iter()
            .flat_map(|it| &it.regions)
            .filter(|_| self.options.has_records)
        {
            existing
                .catalogues
                .extend(offer.sizes.as_ref().map(|sizes| (region, sizes)));
        }
        for resource @ Planned { id, .. } in &self.resources {
            match (azure.get(id), resource.object_key()) {
                (Some(observed), Some(key)) => {
                    existing
                        .statuses
                        .insert(key.map(str::to_owned), resource.status(observed));
                }
                (Some(observed), None) if id.has_type(SCALE_SETS) => {
                    let answers = ScaleSetAnswers {
                        scale_set: observed.clone(),
                        instances: azure.live.and_then(|live| live.instances.get(id)).cloned(),
                    };
                    existing.scale_sets.insert(id.clone(), answers);
                }
                (Some(_), None) if id.has_type(VIRTUAL_MACHINES) => {
                    existing
                        .vms
                        .extend(azure.answer(id).map(|vm| (id.clone(), vm)));
                }
                (None, None)
                    if id.has_type(VIRTUAL_MACHINES) && self.was_created(resource, azure) =>
                {
                    existing.lost_vms.insert(id.clone());
                }
                _ => {}
            }
        }
        existing
    }

    /// Whether a virtual machine that Azure lacks has existed.
    fn was_created(&self, vm: &Planned, azure: &Azure) -> bool {
        let source = self.entry(vm.source);
        if source.is_stored() {
            return source.field("spec.providerID").is_string() && azure.was_asked(vm);
        }
        // A virtual machine is created right after its interfaces.
        let mut interfaces = vm.depends_on.iter().filter(|it| it.has_type(INTERFACES));
        interfaces.any(|it| azure.answer(it).is_some())
    }
}

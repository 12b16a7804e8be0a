//! Keeps the ASO objects that the planner generates for an owner.

use std::collections::HashMap;

use capz_api::aso::{Policy, Reason};
use capz_api::names::annotation::ADOPT_RESOURCES;
use capz_api::names::label::CLUSTER_NAME;
use capz_plan::children::{self, Child, Key};
use capz_plan::ownership::Basis;
use capz_plan::ownership::survey::Extent;
use capz_runtime::Error;
use capz_runtime::conditions::Severity;
use kube::core::GroupVersionKind;

use crate::family::{Family, Member};
use crate::ownership::removal::Remover;
use crate::ownership::restraints::default_policy;
use crate::stall::{Problem, Stall};
use crate::verdicts::{CREATING, Verdicts};

pub(crate) struct Keeper<'a> {
    family: Family<'a>,
    /// Every type that is generated for the owner.
    types: Vec<GroupVersionKind>,
}

impl<'a> Keeper<'a> {
    pub(crate) fn new(family: Family<'a>, types: Vec<GroupVersionKind>) -> Self {
        Self { family, types }
    }

    /// The cluster's object for `key`.
    pub(crate) async fn find(&self, key: &Key) -> Result<Option<Member>, Error> {
        Ok(self.resolve(key).await?.1)
    }

    /// The name of the cluster's object for `key`, and the object if it exists. It has upstream's
    /// name, unless another cluster's object has that. A user's own object of that name is used.
    async fn resolve(&self, key: &Key) -> Result<(String, Option<Member>), Error> {
        let Family {
            ctx,
            owner,
            cluster,
            ..
        } = self.family;
        let Some(type_) = self.types.iter().find(|type_| type_.kind == key.kind) else {
            return Ok((key.name.clone(), None));
        };
        let second = key.second_name(cluster);
        let cache = ctx.aso_objects_if_served(type_).await?;
        if cache.is_none_or(|cache| cache.peek(owner.namespace(), &second).is_none()) {
            let first = self.family.find(type_, &key.name).await?;
            if !first
                .as_ref()
                .is_some_and(|it| self.is_another_clusters(it))
            {
                return Ok((key.name.clone(), first));
            }
        }
        let found = self.family.find(type_, &second).await?;
        Ok((second, found))
    }

    fn is_another_clusters(&self, member: &Member) -> bool {
        let is_other = |cluster: &str| !cluster.is_empty() && cluster != self.family.cluster;
        match member.view().owner() {
            Some(owner) => !owner.generates() || is_other(&owner.cluster),
            None => {
                member.view().is_owned() && member.object.label(CLUSTER_NAME).is_some_and(is_other)
            }
        }
    }

    /// Brings one generated object up to date, and returns it once it is ready.
    pub(crate) async fn keep(&self, child: &Child) -> Result<Member, Stall> {
        self.keep_after(child, None).await
    }

    /// The same for an object that may have an `unmet_need` which is no ASO object. Until that is
    /// met, the object's resource is looked for but not written.
    pub(crate) async fn keep_after(
        &self,
        child: &Child,
        unmet_need: Option<&str>,
    ) -> Result<Member, Stall> {
        let found = self.find(&child.key).await?;
        self.keep_found(child, found, unmet_need).await
    }

    /// The same for an object that was planned from its own status, as that was `seen`. A newer
    /// one fails the pass: the plan may not fit it.
    pub(crate) async fn keep_seen(
        &self,
        child: &Child,
        seen: Option<&Member>,
    ) -> Result<Member, Stall> {
        self.keep_found(child, seen.cloned(), None).await
    }

    async fn keep_found(
        &self,
        child: &Child,
        found: Option<Member>,
        unmet_need: Option<&str>,
    ) -> Result<Member, Stall> {
        let family = &self.family;
        let mut names = HashMap::new();
        for key in child.owner_key().into_iter().chain([child.key.clone()]) {
            names.insert(key.clone(), self.resolve(&key).await?.0);
        }
        let mut wanted =
            children::of_cluster(&child.named(|key| names[key].clone()), family.cluster);
        let member = match found {
            Some(member) if !family.controls(&member) => member,
            Some(mut member) if let Some(need) = unmet_need => {
                family.recover(&mut member).await?;
                if let Some(settled) = family
                    .settling(&member, &wanted)
                    .await?
                    .filter(|_| member.view().exists())
                {
                    member.patch(&settled).await?;
                }
                let waiting = Problem::info(CREATING, format!("{}: {need}", member.label()));
                return family
                    .problem(&member)
                    .map_or(Ok(member), |_| Err(waiting.into()));
            }
            Some(mut member) => {
                // An object keeps the owner that it was made with, whose name may be another by now.
                if let Some(owner) = member
                    .value
                    .pointer("/spec/owner")
                    .filter(|it| it["name"].is_string())
                {
                    wanted["spec"]["owner"] = owner.clone();
                }
                family.update(&mut member, &wanted).await?;
                member
            }
            None => {
                self.await_needs(child).await?;
                family.create(&wanted, None).await?
            }
        };
        match family.problem(&member) {
            None => Ok(member),
            Some(problem) => Err(self.in_upstreams_terms(problem, &member).into()),
        }
    }

    /// Deletes the objects that are no longer `planned`. Only the `optional` kinds, listed with
    /// their conditions, can leave a spec.
    pub(crate) async fn prune(
        &self,
        planned: &[&Key],
        optional: &[(&str, &'static str)],
        verdicts: &mut Verdicts,
    ) -> Result<(), Stall> {
        for (kind, condition) in optional {
            let types = self.types.iter().filter(|type_| type_.kind == *kind);
            for member in self.family.members(&Vec::from_iter(types.cloned())).await? {
                let is_it = |key: &&Key| {
                    key.kind == *kind
                        && [&key.name, &key.second_name(self.family.cluster)]
                            .iter()
                            .any(|name| *name == member.object.name())
                };
                // Upstream kept some that were dropped, and a takeover is no reason to delete them.
                let generated = member.object.annotation(children::GENERATED).is_some();
                if generated && !planned.iter().any(is_it) {
                    let removed = Remover::default()
                        .remove(&self.family, vec![member], &Extent::default())
                        .await;
                    verdicts.add(condition, removed)?;
                }
            }
        }
        Ok(())
    }

    async fn await_needs(&self, child: &Child) -> Result<(), Stall> {
        for key in &child.needs {
            let needed = self.find(key).await?;
            if needed.is_none_or(|needed| self.family.problem(&needed).is_some()) {
                let message = format!("waiting for {} {}", key.kind, key.name);
                return Err(Problem::info(CREATING, message).into());
            }
        }
        Ok(())
    }

    fn in_upstreams_terms(&self, problem: Problem, member: &Member) -> Problem {
        let Family {
            ctx, pass, owner, ..
        } = self.family;
        let policy = member
            .view()
            .policy(&default_policy(ctx, pass, owner.namespace()));
        let is = |reason: Reason| problem.reason == reason.as_str();
        let is_borrowed = member.view().record().basis == Basis::Foreign;
        if is(Reason::AzureResourceNotFound) && policy != Policy::Skip {
            Problem::info(
                CREATING,
                format!("{}: waiting for the service operator", member.label()),
            )
        } else if let Some(id) = member
            .view()
            .id()
            .filter(|_| is(Reason::AzureResourceNotFound) && is_borrowed)
        {
            let message = format!(
                "{id} was borrowed, and no longer exists; restore it, or have it created by annotating {} {} with {ADOPT_RESOURCES}={}",
                owner.kind,
                owner.name(),
                id.short_name()
            );
            Problem { message, ..problem }
        } else if is(Reason::ReconciliationBlocked)
            || is(Reason::Reconciling)
            || is(Reason::AzureResourceNotFound) && member.view().is_on_trial()
        {
            Problem {
                severity: Severity::Info,
                reason: CREATING.to_owned(),
                ..problem
            }
        } else {
            problem
        }
    }
}

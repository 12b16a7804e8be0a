//! The ASO objects of one owner: keeping, pausing and deleting them.

use std::sync::Arc;

use capz_api::aso::{self, Policy, Ready, Reason};
use capz_api::names::label::{CLUSTER_NAME, LEGACY_OWNED, WATCH_FILTER};
use capz_arm::ArmId;
use capz_plan::children::{self, Fate};
use capz_runtime::{Cache, Error, Object, Pass, json as tree};
use kube::core::GroupVersionKind;
use serde_json::{Value, json};

use crate::context::Context;
use crate::operator::{claim_ahead, id_of};
use crate::stall::{self, Problem, Stall};

pub(crate) struct Family<'a> {
    pub(crate) ctx: &'a Context,
    pub(crate) pass: &'a Pass,
    pub(crate) owner: &'a Object,
    pub(crate) cluster: &'a str,
}

/// An ASO object that exists.
#[derive(Clone)]
pub(crate) struct Member {
    cache: Cache,
    pub(crate) object: Arc<Object>,
    /// The same as JSON, in the version that its cache holds.
    pub(crate) value: Value,
}

/// The group, version and kind of a planned object.
pub(crate) fn type_of(object: &Value) -> GroupVersionKind {
    let text = |key: &str| object[key].as_str().unwrap_or_default();
    let (group, version) = text("apiVersion").split_once('/').unwrap_or_default();
    GroupVersionKind::gvk(group, version, text("kind"))
}

pub(crate) fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

impl Family<'_> {
    /// The object of this type and name, whoever controls it.
    pub(crate) async fn find(
        &self,
        type_: &GroupVersionKind,
        name: &str,
    ) -> Result<Option<Member>, Error> {
        let Some(cache) = self.ctx.aso_objects_if_served(type_).await? else {
            return Ok(None);
        };
        Ok(self
            .pass
            .get(&cache, self.owner.namespace(), name)
            .map(|object| Member::new(&cache, object)))
    }

    /// The objects of these types that the owner controls.
    pub(crate) async fn members(&self, types: &[GroupVersionKind]) -> Result<Vec<Member>, Error> {
        let mut members: Vec<Member> = Vec::new();
        for type_ in types {
            let Some(cache) = self.ctx.aso_objects_if_served(type_).await? else {
                continue;
            };
            for object in self.pass.owned_by(&cache, self.owner) {
                // One kind may be listed in several versions.
                if object.is_controlled_by(self.owner)
                    && members.iter().all(|seen| seen.object.uid() != object.uid())
                {
                    members.push(Member::new(&cache, object));
                }
            }
        }
        Ok(members)
    }

    /// Whether the owner may change the object. Any other is the user's, or another cluster's.
    pub(crate) fn controls(&self, member: &Member) -> bool {
        let object = &member.object;
        // A restore from a backup drops owner references, and keeps these marks.
        let is_marked = object.label(LEGACY_OWNED) == Some(self.cluster)
            || object.label(CLUSTER_NAME) == Some(self.cluster)
                && object.annotation(children::GENERATED).is_some();
        object.is_controlled_by(self.owner) || object.controller().is_none() && is_marked
    }

    /// Creates `wanted`, with the `extra` patch on top.
    pub(crate) async fn create(&self, wanted: &Value, extra: Value) -> Result<Member, Stall> {
        let cache = self.ctx.aso_objects(&type_of(wanted)).await?;
        let wanted = in_version_of(&cache, wanted)?;
        let mut object = children::recorded(&wanted);
        let identity = json!({
            "apiVersion": wanted["apiVersion"],
            "kind": wanted["kind"],
            "metadata": {"namespace": self.owner.namespace(), "name": name_of(&wanted), "ownerReferences": [self.owner.as_owner(true)]},
        });
        tree::overlay(&mut object, identity);
        tree::overlay(&mut object, extra);
        self.adapt(&cache, &mut object).await;
        let is_skipped = Policy::of(&object) == Some(Policy::Skip);
        if is_skipped && !self.ctx.settings.external_operator {
            claim_ahead(self.ctx, self.pass, &mut object).await;
        }
        Ok(Member::new(&cache, cache.create(&object).await?))
    }

    /// Takes control of an object and makes it say what `wanted` does.
    pub(crate) async fn update(&self, member: &mut Member, wanted: &Value) -> Result<(), Stall> {
        if member.object.is_deleting() {
            return Ok(());
        }
        let owners = member.object.owners_with(self.owner.as_owner(true));
        let mut patch = json!({"metadata": {"ownerReferences": owners}});
        if !children::awaits_status(&member.value) {
            // One patch, so that the operator never sees the earlier policy with the earlier spec.
            let wanted = in_version_of(&member.cache, wanted)?;
            if let Some(resumed) = children::resume(&member.value) {
                tree::overlay(&mut patch, resumed);
            }
            tree::overlay(&mut patch, children::patch(&member.value, &wanted));
        }
        self.adapt(&member.cache, &mut patch).await;
        Ok(member.patch(&patch).await?)
    }

    /// Gives an object to the manager that watches its owner, and checks that it could move.
    async fn adapt(&self, cache: &Cache, object: &mut Value) {
        if let Some(filter) = self.owner.label(WATCH_FILTER) {
            tree::overlay(
                object,
                json!({"metadata": {"labels": {WATCH_FILTER: filter}}}),
            );
        }
        let Self { ctx, owner, .. } = *self;
        ctx.definitions.check(ctx, cache.resource(), owner).await;
    }

    pub(crate) async fn pause(&self, types: &[GroupVersionKind]) -> Result<(), Error> {
        for mut member in self.members(types).await? {
            // Under `skip` the object would go at once, and its resource be left behind for good.
            if !member.object.is_deleting() {
                member.patch(&children::pause(&member.value)).await?;
            }
        }
        Ok(())
    }

    /// Deletes `members` in a safe order. It stalls until all are gone.
    pub(crate) async fn remove(&self, members: Vec<Member>) -> Result<(), Stall> {
        self.remove_sparing(members, Vec::new()).await
    }

    /// The same, but any resource that holds one of `kept` stays in Azure.
    pub(crate) async fn remove_sparing(
        &self,
        mut members: Vec<Member>,
        mut kept: Vec<ArmId>,
    ) -> Result<(), Stall> {
        for member in &mut members {
            if let Some(patch) = children::resume(&member.value) {
                member.patch(&patch).await?;
            }
        }
        let values: Vec<_> = members.iter().map(|member| member.value.clone()).collect();
        kept.extend(self.strangers(&members));
        let fates = children::fates(&values, &kept);
        for (member, fate) in members.iter_mut().zip(fates) {
            match fate {
                Fate::Wait => {}
                Fate::Delete => member.delete().await?,
                Fate::Drop => member.abandon().await?,
                Fate::Spare(inside) => {
                    member.abandon().await?;
                    let note = format!(
                        "{} stays in Azure, since {inside} is not this cluster's to delete",
                        member.label()
                    );
                    self.ctx
                        .events
                        .warning(self.owner, "ResourceSpared", &note)
                        .await;
                }
            }
        }
        let going = members
            .iter()
            .filter(|member| member.object.is_deleting())
            .filter_map(|member| self.problem(member));
        match (stall::worst(going), members.first()) {
            (Some(problem), _) => Err(problem.into()),
            (None, Some(member)) => Err(Problem::info(
                Reason::Deleting,
                format!("{}: being deleted", member.label()),
            )
            .into()),
            (None, None) => Ok(()),
        }
    }

    /// Marks the owner's objects as those of a cluster that is being deleted.
    pub(crate) async fn end(&self, types: &[GroupVersionKind]) -> Result<(), Error> {
        let mark = json!({"metadata": {"annotations": {children::ENDING: "true"}}});
        for mut member in self.members(types).await? {
            member.patch(&mark).await?;
        }
        Ok(())
    }

    /// The resources that would go, with all that they hold, if `members` were removed.
    pub(crate) fn doomed(&self, members: &[Member]) -> Vec<ArmId> {
        let values: Vec<_> = members.iter().map(|member| member.value.clone()).collect();
        children::doomed(&values, &self.strangers(members))
    }

    /// The resources that other clusters of this management cluster use.
    fn strangers(&self, members: &[Member]) -> Vec<ArmId> {
        let mut caches: Vec<_> = members.iter().map(|member| &member.cache).collect();
        caches.dedup_by_key(|cache| cache.resource().clone());
        let others = caches
            .iter()
            .flat_map(|cache| cache.peek_all())
            .filter(|object| {
                let cluster = object.label(CLUSTER_NAME);
                !object.is_deleting()
                    && cluster.is_some()
                    && (object.namespace(), cluster) != (self.owner.namespace(), Some(self.cluster))
            });
        others.filter_map(|object| id_of(&object)).collect()
    }

    /// Why an object is not ready for its present spec, in words that name it.
    pub(crate) fn problem(&self, member: &Member) -> Option<Problem> {
        let deleting = member.object.is_deleting();
        let problem = match Ready::of(&member.value).filter(|ready| ready.current) {
            Some(ready) if ready.ready && !deleting => return None,
            Some(ready) if !ready.ready => Problem {
                severity: stall::severity(ready.severity.unwrap_or(aso::Severity::Info)),
                reason: ready.reason,
                message: ready.message,
            },
            _ => match self.ctx.rival.notice(self.pass) {
                Some(notice) => Problem::warning("AnotherServiceOperator", notice),
                None if deleting => Problem::info(Reason::Deleting, "being deleted"),
                None => Problem::info(Reason::Reconciling, "waiting for the service operator"),
            },
        };
        Some(Problem {
            message: format!("{}: {}", member.label(), problem.message),
            ..problem
        })
    }
}

impl Member {
    fn new(cache: &Cache, object: Arc<Object>) -> Self {
        Self {
            cache: cache.clone(),
            value: object.value(),
            object,
        }
    }

    pub(crate) fn label(&self) -> String {
        format!("{} {}", self.object.kind, self.object.name())
    }

    pub(crate) fn status(&self) -> &Value {
        &self.value["status"]
    }

    pub(crate) async fn patch(&mut self, patch: &Value) -> Result<(), Error> {
        if tree::effective(&self.value, patch).is_some() {
            self.object = self.cache.patch(&self.object, patch).await?;
            self.value = self.object.value();
        }
        Ok(())
    }

    pub(crate) async fn delete(&self) -> Result<(), Error> {
        self.cache.delete(&self.object).await
    }

    /// Deletes the object and leaves the resource alone.
    pub(crate) async fn abandon(&mut self) -> Result<(), Error> {
        self.patch(&children::with_policy(Policy::Skip)).await?;
        self.delete().await
    }
}

/// Writing in the version that is watched spares the API server a call to the conversion webhook.
fn in_version_of(cache: &Cache, object: &Value) -> Result<Value, Problem> {
    let api_version = &cache.resource().api_version;
    if object["apiVersion"] == *api_version {
        return Ok(object.clone());
    }
    Ok(aso::convert(object.clone(), api_version)?)
}

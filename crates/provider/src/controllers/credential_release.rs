//! Removes our finalizer from a deleted credential once no deletion needs it. It waits when a whole
//! namespace or manifest is being deleted. At any other time the credential is released within seconds.

use std::sync::Arc;
use std::time::Duration;

use capz_api::aso;
use capz_api::aso::annotation::CREDENTIAL_FROM;
use capz_api::cluster_api::Cluster;
use capz_api::infrastructure::Kind;
use capz_api::names::{finalizer, label};
use capz_plan::kinds::aso::Credential;
use capz_plan::ownership::object::AsoObject;
use capz_runtime::{
    ApiResource, Cache, Controller, Error, Metrics, Object, ReconcileContext, Reconciler,
};
use futures::FutureExt;
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::Secret;
use tokio::time::Instant;

use crate::context::Context;
use crate::scope::is_unfinished;
use crate::shared::aso_metadata::metadata_of;

/// How long the deletion of a cluster may take to follow that of its credential.
const GRACE: Duration = Duration::from_secs(5);

pub(crate) async fn tasks(
    ctx: &Arc<Context>,
    metrics: &Metrics,
) -> Result<[BoxFuture<'static, ()>; 2], Error> {
    let secret = ApiResource::erase::<Secret>(&());
    let secrets = ctx.caches.labelled(&secret, label::CREDENTIAL).await?;
    let task = |name, cache: &Cache| {
        let release = Release {
            ctx: ctx.clone(),
            cache: cache.clone(),
        };
        Controller::new(name, cache, release, metrics).run().boxed()
    };
    Ok([
        task("credentialsecret", &secrets),
        task("credentialidentity", &ctx.identities),
    ])
}

struct Release {
    ctx: Arc<Context>,
    cache: Cache,
}

impl Reconciler for Release {
    /// Since when the credential has been seen to be deleted.
    type ObjectState = Option<Instant>;

    async fn reconcile(
        &self,
        pass: &ReconcileContext,
        credential: Arc<Object>,
        since: &mut Self::ObjectState,
    ) -> Result<(), Error> {
        if credential.kind == "Secret" {
            self.ctx.secrets.share(&credential);
        }
        let (namespace, watched) = (credential.namespace(), &self.ctx.settings.namespace);
        let is_held = credential.is_deleting() && credential.has_finalizer(finalizer::CREDENTIAL);
        if !is_held || watched.as_ref().is_some_and(|it| it != namespace) {
            return Ok(());
        }
        let users = self.users(pass, &credential).await?;
        if !users.is_empty() {
            if self.is_any_ending(pass, namespace, &users).await? {
                return Ok(());
            }
            let due = *since.get_or_insert_with(Instant::now) + GRACE;
            if Instant::now() < due {
                pass.wake_at(due);
                return Ok(());
            }
        }
        self.cache
            .remove_finalizer(&credential, finalizer::CREDENTIAL)
            .await
    }
}

impl Release {
    /// The objects that would need the credential in order to be deleted. For an identity, that is
    /// taken to be any ASO object of its namespace.
    async fn users(
        &self,
        pass: &ReconcileContext,
        credential: &Object,
    ) -> Result<Vec<Arc<Object>>, Error> {
        let (namespace, mut users) = (credential.namespace(), Vec::new());
        let (name, is_secret) = (credential.name(), credential.kind == "Secret");
        let uses_it = |object: &Arc<Object>| {
            let named = object.annotation(CREDENTIAL_FROM);
            object.has_finalizer(aso::FINALIZER)
                && (!is_secret || named.unwrap_or(Credential::NAMESPACE_SECRET) == name)
        };
        for cache in self.ctx.aso_caches().await? {
            let objects = match is_secret && name != Credential::NAMESPACE_SECRET {
                true => pass.with_credential(&cache, namespace, name),
                false => pass.in_namespace(&cache, namespace),
            };
            users.extend(objects.into_iter().filter(uses_it));
        }
        if let Some(owner) = credential.controller()
            && let Some(kind) = Kind::named(&owner.kind)
        {
            let owner = pass.get(&self.ctx.cache(kind).await?, namespace, &owner.name);
            users.extend(owner.filter(|it| is_unfinished(it)));
        }
        Ok(users)
    }

    async fn is_any_ending(
        &self,
        pass: &ReconcileContext,
        namespace: &str,
        users: &[Arc<Object>],
    ) -> Result<bool, Error> {
        let is_deleting = |found: Option<Arc<Object>>| found.is_some_and(|it| it.is_deleting());
        let mut is_ending = is_deleting(pass.get(&self.ctx.namespaces, "", namespace));
        for user in users {
            let metadata = metadata_of(user);
            is_ending |= user.is_deleting() || AsoObject(&metadata).delete_action().is_some();
            if let Some(owner) = AsoObject(&metadata).owner() {
                let clusters = self.ctx.caches.of(&Cluster::api_resource()).await?;
                is_ending |= is_deleting(pass.get_spec(&clusters, namespace, &owner.cluster));
            }
        }
        Ok(is_ending)
    }
}

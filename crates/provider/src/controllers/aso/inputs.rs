//! Resolves what an ASO object's spec refers to: other objects, Secrets, ConfigMaps and role names.

use std::collections::BTreeMap;

use capz_api::aso::Store;
use capz_api::conditions::Reason;
use capz_arm::ArmId;
use capz_plan::conditions::NotReady;
use capz_plan::graph::Desired;
use capz_plan::kinds::aso::{AsoResource, Inputs, built_in_roles};
use capz_runtime::{Object, ReconcileContext};

use super::claim;
use crate::context::Context;
use crate::error::ReconcileError;
use crate::secrets;
use crate::shared::Access;
use crate::shared::aso_metadata::id_of;
use crate::shared::cached_read::{CachedRead, hash};

const ROLES_API_VERSION: &str = "2022-04-01";

/// The built-in role definitions that a spec refers to by name.
pub(super) type Roles = CachedRead<BTreeMap<String, String>>;

/// The PUT that a claimed object asks for, and the first thing it names that is not ready.
pub(super) async fn desired(
    ctx: &Context,
    pass: &ReconcileContext,
    object: &Object,
    resource: &AsoResource,
    id: &ArmId,
    access: &Access,
    roles: &mut Option<Box<Roles>>,
) -> Result<(Desired, Option<String>), ReconcileError> {
    let (needs, namespace) = (resource.needs()?, object.namespace());
    let (mut inputs, mut unmet) = (Inputs::default(), None);
    for key in needs.owner.iter().chain(&needs.references) {
        let Some(found) = claim::find(ctx, pass, namespace, key).await? else {
            continue;
        };
        inputs.ids.extend(id_of(&found).map(|id| (key.clone(), id)));
        if !claim::is_ready(&found) {
            unmet.get_or_insert_with(|| format!("waiting for {key} to be ready"));
        }
    }
    // The resource stays where it was claimed, whatever becomes of the owner's object.
    inputs.ids.extend(needs.owner.zip(id.parent()));

    for (store, names, found) in [
        (Store::Secret, needs.secrets, &mut inputs.secrets),
        (Store::ConfigMap, needs.config_maps, &mut inputs.config_maps),
    ] {
        for name in names {
            let data = secrets::read(ctx, pass, store, namespace, &name).await?;
            found.extend(data.map(|data| (name, data)));
        }
    }
    if !needs.roles.is_empty() {
        let list = async {
            let scope = ArmId::of_subscription(&access.subscription)?;
            let collection = "providers/Microsoft.Authorization/roleDefinitions";
            let all = access
                .client
                .list(&scope, collection, ROLES_API_VERSION, &[])
                .await?;
            let mut known = built_in_roles(&all);
            known.retain(|name, _| needs.roles.contains(name));
            Ok::<_, capz_arm::Error>(known)
        };
        inputs.roles = (roles.get_or_insert_default())
            .get(
                pass,
                ctx.settings.sync_period,
                hash(&(&needs.roles, access.fingerprint)),
                list,
            )
            .await?;
    }

    let desired = resource.desired(&access.subscription, &inputs)?;
    if desired.id != *id {
        let message = format!(
            "the object manages {id}, but its spec now names {}; restore spec.azureName and spec.owner",
            desired.id
        );
        return Err(NotReady::error(Reason::Failed, message).into());
    }
    Ok((desired, unmet))
}

//! Fetches what a spec takes from other objects and from Azure.

use std::collections::BTreeMap;

use capz_api::aso::{Reason, Store};
use capz_arm::ArmId;
use capz_plan::kinds::aso::{Desired, Inputs, Resource, built_in_roles};
use capz_runtime::{Object, ReconcileContext};

use super::claim;
use crate::context::Context;
use crate::credentials::Access;
use crate::engine::hash;
use crate::keyed;
use crate::lookup::Lookup;
use crate::stall::{Problem, Stall};

const ROLES_API_VERSION: &str = "2022-04-01";

pub(super) type Roles = Lookup<BTreeMap<String, String>>;

/// The PUT that a claimed object asks for, and the first thing it names that is not ready.
pub(super) async fn desired(
    ctx: &Context,
    pass: &ReconcileContext,
    object: &Object,
    resource: &Resource,
    id: &ArmId,
    access: &Access,
    roles: &mut Roles,
) -> Result<(Desired, Option<String>), Stall> {
    let (needs, namespace) = (resource.needs()?, object.namespace());
    let (mut inputs, mut unmet) = (Inputs::default(), None);
    for key in needs.owner.iter().chain(&needs.references) {
        let Some(found) = claim::find(ctx, pass, namespace, key).await? else {
            continue;
        };
        inputs
            .ids
            .extend(claim::id_of(&found).map(|id| (key.clone(), id)));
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
            let data = keyed::read(ctx, pass, store, namespace, &name).await?;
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
        inputs.roles = roles
            .get(ctx, pass, hash(&(&needs.roles, access.fingerprint)), list)
            .await?;
    }

    let desired = resource.desired(&access.subscription, &inputs)?;
    if desired.id != *id {
        let message = format!(
            "the object stands for {id}, but its spec now names {}; restore spec.azureName and spec.owner",
            desired.id
        );
        return Err(Problem::error(Reason::Failed, message).into());
    }
    Ok((desired, unmet))
}

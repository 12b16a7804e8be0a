//! The bootstrap data and the Windows password for a new virtual machine.

use capz_api::aso::Store;
use capz_api::cluster_api::{Machine, MachinePool, MachineSpec};
use capz_api::conditions::Reason;
use capz_arm::Secret;
use capz_plan::conditions::NotReady;
use capz_runtime::{Error, Key};
use uuid::Uuid;

use crate::error::ReconcileError;
use crate::scope::Scope;
use crate::secrets;

/// What the bootstrap provider has written for a machine.
pub(super) async fn data(
    scope: &Scope<'_>,
    machine: &MachineSpec,
) -> Result<Secret, ReconcileError> {
    let name = machine.bootstrap_secret().ok_or_else(|| {
        NotReady::info(
            Reason::WaitingForBootstrapData,
            "waiting for the bootstrap provider to write its data",
        )
    })?;

    let mut secret = scope.secret(name).await?;
    // The watch of Secrets may lag behind the one that brought its name.
    if secret.is_none() {
        let key = Key::new(scope.object.namespace(), name);
        let found = scope.ctx.secrets.get_fresh(&key).await?;
        secret = found.map(|it| secrets::data_of(Store::Secret, &it));
    }
    if let Some(value) = secret.and_then(|mut data| data.remove("value")) {
        return Ok(value);
    }
    if is_owner_deleting(scope).await? {
        let message = "its owner is being deleted, and the bootstrap data is gone already";
        return Err(NotReady::info(Reason::Deleting, message).into());
    }
    let message = format!("waiting for the Secret {name} to hold the key value");
    Err(NotReady::warning(Reason::WaitingForBootstrapData, message).into())
}

/// Cluster API may delete the bootstrap data of a Machine or a MachinePool before our object. The
/// API server is asked, because the watch of the owner may lag behind that of Secrets.
async fn is_owner_deleting(scope: &Scope<'_>) -> Result<bool, Error> {
    let (resource, owner) = match (&scope.machine_pool, &scope.machine) {
        (Some(pool), _) => (MachinePool::api_resource(), pool),
        (None, Some(machine)) => (Machine::api_resource(), machine),
        (None, None) => return Ok(true),
    };
    let cache = scope.ctx.caches.of(&resource).await?;
    let fresh = cache.get_fresh(&owner.key()).await?;
    Ok(fresh.is_none_or(|owner| owner.is_deleting()))
}

/// A Windows administrator's password, which nobody is meant to know. It is kept in the object's state,
/// so that each pass plans the same body.
pub(super) struct Password(pub(super) Secret);

impl Default for Password {
    fn default() -> Self {
        // The start has every class of character that Windows asks for.
        Self(Secret::new(format!(
            "Aa1-{}{}",
            Uuid::new_v4(),
            Uuid::new_v4()
        )))
    }
}

//! The secrets that a new virtual machine is given.

use capz_api::aso::Store;
use capz_api::cluster_api::MachineSpec;
use capz_arm::Secret;
use capz_runtime::Key;
use uuid::Uuid;

use crate::driver::Run;
use crate::keyed;
use crate::stall::{Problem, Stall};

const WAITING: &str = "WaitingForBootstrapData";

/// What the bootstrap provider has written for a machine.
pub(super) async fn data(run: &Run<'_>, machine: &MachineSpec) -> Result<Secret, Stall> {
    let name = machine.bootstrap_secret().ok_or_else(|| {
        Problem::info(
            WAITING,
            "waiting for the bootstrap provider to write its data",
        )
    })?;
    let namespace = run.object.namespace();
    let mut secret = keyed::read(run.ctx, run.pass, Store::Secret, namespace, name).await?;
    // The watch of Secrets may lag behind the one that brought its name.
    if secret.is_none() {
        let found = run
            .ctx
            .store(Store::Secret)
            .get_fresh(&Key::new(namespace, name))
            .await?;
        secret = found.map(|it| keyed::data_of(Store::Secret, &it));
    }
    let value = secret.and_then(|mut data| data.remove("value"));
    Ok(value.ok_or_else(|| {
        let message = format!("waiting for the Secret {name} to hold the key value");
        Problem::warning(WAITING, message)
    })?)
}

/// A Windows administrator's password, which nobody is meant to know. It belongs in a memo, so that
/// each pass plans the same body.
pub(super) struct Password(Secret);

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

impl Password {
    pub(super) fn secret(&self) -> &Secret {
        &self.0
    }
}

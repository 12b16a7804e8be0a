//! Kills the leader of two replicas while both clusters grow.

use anyhow::ensure;
use capz_simulator::{Call, Effect, Filter};
use kube::api::DeleteParams;

use super::azure::Azure;
use super::clusters::{
    self, AKS, MACHINE, MACHINE_DEPLOYMENT, MACHINE_POOL, NAMESPACE, SELF_MANAGED, WORKERS,
};
use super::management::{Management, POD};
use super::{login, manager};

/// Checks that a new leader finishes two writes that were in flight, without repeating either.
pub(super) async fn check(management: &Management, azure: &Azure) -> anyhow::Result<()> {
    manager::scale(management, 2).await?;
    let before = azure.requests(Filter::default()).await?.len() as u64;
    let puts = |scope: &str| Filter::under(scope).call(Call::Put).after(before);
    let grow = async |kind, name: String, type_, effect| {
        let fault = azure.inject_once(puts("").of_type(type_), effect).await?;
        let scaled = management.scale(kind, NAMESPACE, &name, WORKERS + 1);
        scaled.await?;
        let reached = management.until(async || azure.reached(fault).await);
        anyhow::Ok((fault, reached.await?))
    };
    // Azure accepts both writes. The pool's operation stays running, and the VM's response is held
    // back.
    let (apps, workers) = (format!("{AKS}-apps"), format!("{SELF_MANAGED}-workers"));
    let (operation, pool) = grow(MACHINE_POOL, apps, "agentPools", Effect::HoldOperation).await?;
    let hold = Effect::HoldAnswer;
    let (answer, vm) = grow(MACHINE_DEPLOYMENT, workers, "virtualMachines", hold).await?;

    replace_leader(management).await?;
    azure.finish(answer).await?;
    let since = azure.requests(Filter::default()).await?.len() as u64;
    let followed = management.until(async || {
        let reads = Filter::under(&pool).call(Call::Poll).call(Call::Get);
        let count = azure.requests(reads.after(since)).await?.len();
        ensure!(count > 0, "the new leader has not asked about {pool}");
        Ok(())
    });
    followed.await?;
    azure.finish(operation).await?;
    clusters::until_available(management, WORKERS + 1).await?;
    login::check(management, azure).await?;

    for id in [pool, vm] {
        let mut writes = azure.requests(puts(&id)).await?;
        writes.retain(|write| write.id.eq_ignore_ascii_case(&id));
        ensure!(writes.len() == 1, "{id} was written {} times", writes.len());
    }
    let machines = management.list(MACHINE, NAMESPACE, "").await?.len();
    let resources = azure.resources().await?;
    for type_ in [
        "Microsoft.Compute/virtualMachines",
        "Microsoft.Network/networkInterfaces",
    ] {
        let of_type = resources.iter().filter(|one| one.resource_type == type_);
        let count = of_type.count();
        ensure!(
            count == machines,
            "Azure has {count} of {type_} for {machines} Machines"
        );
    }
    Ok(())
}

/// Kills the leader, and checks that its successor waited for the Lease to expire. Even with no grace
/// period, the kubelet sends SIGTERM first. The leader then blocks on the held response until SIGKILL
/// follows 2 s later, so it cannot release the Lease.
async fn replace_leader(management: &Management) -> anyhow::Result<()> {
    manager::never_restarted(management).await?;
    let mut old = manager::leader(management).await?;
    let pods = management.api(POD, manager::NAMESPACE)?;
    pods.delete(&old.pod, &DeleteParams::default().grace_period(0))
        .await?;
    let replaced = management.until(async || {
        let now = manager::leader(management).await?;
        if now.pod == old.pod {
            old.renewed = now.renewed;
        }
        ensure!(now.pod != old.pod, "{} still holds the Lease", old.pod);
        Ok(now)
    });
    let new = replaced.await?;
    let gap = new.acquired.duration_since(old.renewed);
    let (old_pod, new_pod, seconds) = (old.pod, new.pod, gap.as_secs());
    ensure!(
        gap >= old.duration,
        "{new_pod} led {gap:#} after the last renewal, so the Lease had not run out"
    );
    println!("{new_pod} led {seconds} s after the last renewal by {old_pod}");
    Ok(())
}

//! AzureMachinePool: one scale set, and an AzureMachinePoolMachine for each of its instances.
//!
//! The pool only ever adds instances in Azure. To lose one it deletes that one's Machine: Cluster API
//! drains the Node and deletes the AzureMachinePoolMachine, whose controller deletes the instance.

mod instance;
mod removal;
mod report;
mod role;
mod roster;
mod survey;

use capz_api::cluster_api::{Cluster, MachinePool};
use capz_api::features::Gate;
use capz_api::infrastructure::{AzureMachinePool, Kind};
use capz_api::names::{condition, finalizer};
use capz_arm::ArmId;
use capz_plan::kinds::self_managed::Network;
use capz_plan::kinds::self_managed::pool::rollout::{self, Moves, Pace};
use capz_plan::kinds::self_managed::pool::{self, Inputs, Model};
use capz_plan::kinds::self_managed::sizes::Demand;
use capz_runtime::conditions::Severity;
use serde_json::json;

pub(super) use self::instance::PoolMachine;
use self::roster::Roster;
use self::survey::Survey;
use super::azure_json::AzureJson;
use super::bootstrap::{self, Password};
use super::home::Home;
use super::sizes;
use crate::direct::{Door, Scope};
use crate::driver::{Role, Run};
use crate::stall::{Problem, Stall};
use crate::verdicts::Verdicts;

pub(super) struct Pool;

#[derive(Default)]
pub(super) struct ObjectState {
    door: Door,
    survey: Survey,
    azure_json: AzureJson,
    password: Password,
}

/// What every step of a pass needs.
struct Site {
    pool: AzureMachinePool,
    owner: MachinePool,
    network: Network,
    scope: Scope,
    /// The scale set.
    id: ArmId,
}

impl Role for Pool {
    type ObjectState = ObjectState;
    const KIND: Kind = Kind::MachinePool;
    const FINALIZER: Option<&'static str> = Some(finalizer::AZURE_MACHINE_POOL);
    const IS_POOL: bool = true;

    fn door(memo: &mut ObjectState) -> Option<&mut Door> {
        Some(&mut memo.door)
    }

    async fn build(run: &mut Run<'_>, _: &Cluster, memo: &mut ObjectState) -> Result<(), Stall> {
        report::begin(run);
        let site = Site::of(run, &mut memo.azure_json).await?;
        let roster = memo.survey.roster(run, &site).await?;
        let model = match model(run, &site, &roster, &memo.password).await {
            Ok(model) => model,
            Err(stall) => {
                report::publish(run, &site, &roster).await?;
                return Err(stall);
            }
        };
        run.set_status(
            json!({"version": site.owner.version(), "image": report::image(run, &model)}),
        );
        let capacity = site.capacity(run, &model, &roster);
        let request = [model.scale_set(roster.scale_set.as_deref(), capacity)];
        let written = memo.door.converge(run, &site.scope, &request, &[]).await?;
        let written = written.into_result();

        // A write that has just begun or ended changes what Azure shows.
        let mut roster = memo.survey.roster(run, &site).await?;
        if site.capacity(run, &model, &roster) != capacity {
            run.pass.wake_in(std::time::Duration::ZERO);
        }
        report::publish(run, &site, &roster).await?;
        let is_writing = matches!(&written, Err(Stall::Waiting(p)) if p.severity == Severity::Info);
        if !is_writing && !roster.is_busy() {
            site.shrink(run, &model, &mut roster).await?;
        }

        let mut verdicts = Verdicts::default();
        report::judge(run, &site, &roster, written, &mut verdicts)?;
        verdicts.extend(role::grant(run, &site.scope, &model, &roster, &mut memo.door).await?);
        verdicts.drop_unused(run, [condition::ROLE_ASSIGNMENT_READY]);
        verdicts.report(run)
    }

    async fn remove(run: &mut Run<'_>, memo: &mut ObjectState) -> Result<(), Stall> {
        removal::remove(run, &mut memo.door).await
    }
}

/// The pool's cluster, if that is an AKS cluster that it adds nodes to.
async fn aks_home(run: &Run<'_>) -> Result<Option<Home>, Stall> {
    let infrastructure = run
        .cluster
        .as_ref()
        .and_then(|c| c.spec.infrastructure_ref.as_ref());
    if infrastructure.is_none_or(|found| found.kind != Kind::ManagedCluster.name()) {
        return Ok(None);
    }
    let object = run.control_plane(Kind::ManagedControlPlane).await?;
    let azure_cluster = pool::aks_host(&object.parse()?);
    Home::described_by(run, object, azure_cluster).map(Some)
}

impl Site {
    async fn of(run: &mut Run<'_>, azure_json: &mut AzureJson) -> Result<Self, Stall> {
        let pool: AzureMachinePool = run.object.parse()?;
        let owner = run.machine_pool.as_ref().map(|owner| owner.parse());
        let home = match aks_home(run).await? {
            Some(home) => home,
            None => Home::of(run).await?,
        };
        azure_json.offer(run, &home, &pool.spec.identity).await?;
        home.provisioned()?;
        let id = pool::scale_set_id(&home.network, &pool)?;
        if let Some(rival) = rival(run, &pool) {
            let message = format!(
                "AzureMachinePool {rival} has the scale set {}; give this pool a name with another ending",
                id.name()
            );
            return Err(Problem::error("NameTaken", message).into());
        }
        Ok(Self {
            scope: home.scope(run).await?,
            owner: owner.transpose()?.unwrap_or_default(),
            network: home.network,
            pool,
            id,
        })
    }

    fn replicas(&self) -> usize {
        pool::replicas(&self.owner)
    }

    fn is_scaled_elsewhere(&self) -> bool {
        self.owner.replicas_managed_by().is_some()
    }

    /// Whether instances with another image or size are replaced.
    fn rolls(&self, run: &Run) -> bool {
        let gates = &run.ctx.settings.gates;
        self.pool.spec.strategy.rolling_update.allows_rollout()
            && !self.is_scaled_elsewhere()
            && !gates.enabled(Gate::SkipMachinePoolModelReconciliation)
    }

    fn moves(&self, run: &Run, model: &Model, roster: &Roster) -> Moves {
        if self.is_scaled_elsewhere() {
            return Moves::default();
        }
        let pace = Pace::of(&self.pool.spec.strategy.rolling_update, self.replicas());
        rollout::decide(&pace, &roster.members(self.rolls(run).then_some(model)))
    }

    /// The capacity that is to be written, if any.
    fn capacity(&self, run: &Run, model: &Model, roster: &Roster) -> Option<usize> {
        match &roster.scale_set {
            None => Some(self.replicas()),
            Some(_) if self.is_scaled_elsewhere() || roster.is_losing_an_instance() => None,
            Some(live) => live.capacity_for(self.moves(run, model, roster).add),
        }
    }

    async fn shrink(&self, run: &Run<'_>, model: &Model, roster: &mut Roster) -> Result<(), Stall> {
        if self.moves(run, model, roster).remove.is_empty() {
            return Ok(());
        }
        // An autoscaler marks a Machine and then lowers the count. Our watches may see it the other
        // way round.
        roster.read_machines_afresh(run, &self.owner).await?;
        let names = self.moves(run, model, roster).remove;
        Ok(roster.dismiss(run, &names).await?)
    }
}

/// Everything that must hold before a write.
async fn model(
    run: &mut Run<'_>,
    site: &Site,
    roster: &Roster,
    password: &Password,
) -> Result<Model, Stall> {
    let (access, location) = (&site.scope.access, &site.network.spec.location);
    let catalogue = sizes::catalogue(run, access, location).await?;
    sizes::report_capacity(run, &catalogue, &site.pool.spec.template.vm);
    let model = Model::of(&Inputs {
        network: &site.network,
        pool: &site.pool,
        machine_pool: &site.owner,
        catalogue: Some(&catalogue),
        bootstrap_data: &bootstrap::data(run, site.owner.machine()).await?,
        password: password.secret(),
    })?;
    let demand = pool::demand(&site.pool, &site.owner);
    match &roster.scale_set {
        None => sizes::check(run, access, location, &demand).await?,
        // Azure judges the quota of a scale set that exists, knowing what it already holds.
        Some(live) if model.moves(live) => {
            sizes::check(run, access, location, &Demand { count: 0, ..demand }).await?
        }
        Some(_) => {}
    }
    // A subnet that the cluster gains later must not change the choice.
    if let Some(interfaces) = pool::with_subnet(
        &site.network,
        &run.object.value()["spec"]["template"]["networkInterfaces"],
    ) {
        run.patch(&json!({"spec": {"template": {"networkInterfaces": interfaces}}}))
            .await?;
    }
    Ok(model)
}

/// The other pool of the cluster that has this one's scale set. Windows names are shortened, and so
/// may coincide.
fn rival(run: &Run, pool: &AzureMachinePool) -> Option<String> {
    if !pool.spec.provider_id.is_empty() {
        return None;
    }
    let rank = |pool: &AzureMachinePool| {
        let created = pool.metadata.creation_timestamp.clone();
        (
            pool.spec.provider_id.is_empty(),
            created,
            pool.name().to_owned(),
        )
    };
    let siblings = run
        .pass
        .of_cluster(run.cache, pool.namespace(), &run.cluster_name);
    let mut siblings = siblings
        .iter()
        .filter_map(|other| other.parse::<AzureMachinePool>().ok());
    let rival = siblings.find(|other| {
        other.name() != pool.name()
            && other.scale_set_name() == pool.scale_set_name()
            && rank(other) < rank(pool)
    });
    rival.map(|rival| rival.name().to_owned())
}

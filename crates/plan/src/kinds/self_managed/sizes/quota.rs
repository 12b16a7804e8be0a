//! How many more CPUs a subscription may use in a region.

use std::collections::BTreeMap;

use capz_api::conditions::Reason;
use serde_json::Value;

use super::{Demand, Size, region_name};
use crate::conditions::NotReady;

/// A snapshot of a region's compute usage. Azure may still refuse, since others create machines too.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Quota {
    region: String,
    /// Used and allowed, by the quota's name in lower case.
    usages: BTreeMap<String, (u64, u64)>,
}

impl Quota {
    pub const API_VERSION: &str = "2024-03-01";

    /// The collection below a subscription that [`Quota::read`] takes.
    pub fn collection(region: &str) -> String {
        let region = region_name(region);
        format!("providers/Microsoft.Compute/locations/{region}/usages")
    }

    pub fn read(region: &str, usages: &[Value]) -> Self {
        let usages = usages.iter().filter_map(|usage| {
            let figures = (usage["currentValue"].as_u64()?, usage["limit"].as_u64()?);
            Some((usage["name"]["value"].as_str()?.to_lowercase(), figures))
        });
        Self {
            region: region_name(region),
            usages: usages.collect(),
        }
    }

    /// Checks that the demand fits the quotas. A quota that Azure does not list is ignored.
    pub fn check(&self, size: &Size, demand: &Demand) -> Result<(), NotReady> {
        let needed = size.cpus.saturating_mul(demand.count);
        for name in names(size, demand) {
            if let Some((used, limit)) = self.usages.get(&name.to_lowercase())
                && needed > limit.saturating_sub(*used)
            {
                let problem = format!(
                    "needs {needed} more CPUs, but the quota {name} in {} has {used} of {limit} in use",
                    self.region
                );
                let remedy = "raise the quota, or remove other machines";
                let reason = Reason::Azure("QuotaExceeded".to_owned());
                return Err(demand.size_error(reason, &problem, remedy));
            }
        }
        Ok(())
    }

    /// Counts machines as created, so that the next check allows for them.
    pub fn reserve(&mut self, size: &Size, demand: &Demand) {
        for name in names(size, demand) {
            if let Some((used, _)) = self.usages.get_mut(&name.to_lowercase()) {
                *used = used.saturating_add(size.cpus.saturating_mul(demand.count));
            }
        }
    }
}

/// The quotas that the demand counts against. Spot machines have a single one for all families.
fn names<'a>(size: &'a Size, demand: &Demand) -> Vec<&'a str> {
    match demand.spec.spot_vm_options {
        Some(_) => vec!["lowPriorityCores"],
        None => vec!["cores", &size.family],
    }
}

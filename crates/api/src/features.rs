//! Feature gates, under upstream's names and with its defaults.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde_json::Value;

/// A switch of `--feature-gates`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gate {
    /// Machine pools, and with them the AzureManaged kinds.
    MachinePool,
    /// The AzureASOManaged kinds.
    AsoApi,
    /// Always on; the name is accepted because older command lines have it.
    Aks,
    /// Azure Resource Health as a condition of AzureManagedControlPlanes.
    AksResourceHealth,
    /// Allows `spec.extendedLocation` of an AzureCluster.
    EdgeZone,
    /// An internal load balancer next to a public API server's.
    ApiServerIlb,
    SkipMachinePoolModelReconciliation,
}

/// Gates of Cluster API's own manager. Installations often pass one list to every provider.
const CORE_GATES: [&str; 10] = [
    "ClusterResourceSet",
    "ClusterTopology",
    "InPlaceUpdates",
    "KubeadmBootstrapFormatIgnition",
    "MachineSetPreflightChecks",
    "MachineTaintPropagation",
    "MachineWaitForVolumeDetachConsiderVolumeAttachments",
    "PriorityQueue",
    "ReconcilerRateLimiting",
    "RuntimeSDK",
];

impl Gate {
    pub const ALL: [Self; 7] = [
        Self::MachinePool,
        Self::AsoApi,
        Self::Aks,
        Self::AksResourceHealth,
        Self::EdgeZone,
        Self::ApiServerIlb,
        Self::SkipMachinePoolModelReconciliation,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::MachinePool => "MachinePool",
            Self::AsoApi => "ASOAPI",
            Self::Aks => "AKS",
            Self::AksResourceHealth => "AKSResourceHealth",
            Self::EdgeZone => "EdgeZone",
            Self::ApiServerIlb => "APIServerILB",
            Self::SkipMachinePoolModelReconciliation => "SkipMachinePoolModelReconciliation",
        }
    }
}

/// The gates that are on. Parses from, and prints as, `Name=true,Other=false`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gates(BTreeSet<Gate>);

impl Gates {
    /// The defaults, plus every gate that only admits input and changes nothing that is built.
    pub fn permissive() -> Self {
        Self::default().with(Gate::EdgeZone, true)
    }

    /// [`Gates::permissive`], plus the gates that `object` asks for by what it contains.
    pub fn admitting(object: &Value) -> Self {
        let balancer = &object["spec"]["networkSpec"]["apiServerLB"];
        let mut frontends = balancer["frontendIPs"].as_array().into_iter().flatten();
        let has_private_frontend = frontends.any(|frontend| frontend["privateIP"].is_string());
        let is_public = balancer["type"] != "Internal";
        Self::permissive().with(Gate::ApiServerIlb, is_public && has_private_frontend)
    }

    pub fn enabled(&self, gate: Gate) -> bool {
        self.0.contains(&gate)
    }

    #[must_use]
    pub fn with(mut self, gate: Gate, on: bool) -> Self {
        if on {
            self.0.insert(gate);
        } else {
            self.0.remove(&gate);
        }
        self
    }
}

impl Default for Gates {
    fn default() -> Self {
        Self([Gate::MachinePool, Gate::AsoApi, Gate::Aks].into())
    }
}

/// Why a list of gates was refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum GateError {
    #[error("{0:?} is not a setting; write it as Name=true or Name=false")]
    Malformed(String),
    #[error("there is no feature gate {0:?}; use one of {known}", known = Gate::ALL.map(Gate::name).join(", "))]
    Unknown(String),
    #[error("the feature gate AKS is always on; leave it out")]
    Locked,
}

impl FromStr for Gates {
    type Err = GateError;

    fn from_str(list: &str) -> Result<Self, GateError> {
        let mut gates = Self::default();
        for setting in list.split(',').map(str::trim).filter(|s| !s.is_empty()) {
            let malformed = || GateError::Malformed(setting.to_owned());
            let (name, value) = setting.split_once('=').ok_or_else(malformed)?;
            let name = name.trim();
            // The spellings that Go programs take for a boolean.
            let on = match value.trim() {
                "1" | "t" | "T" | "true" | "True" | "TRUE" => true,
                "0" | "f" | "F" | "false" | "False" | "FALSE" => false,
                _ => return Err(malformed()),
            };
            match Gate::ALL.into_iter().find(|gate| gate.name() == name) {
                Some(Gate::Aks) if !on => return Err(GateError::Locked),
                Some(gate) => gates = gates.with(gate, on),
                None if CORE_GATES.contains(&name) => {}
                None => return Err(GateError::Unknown(name.to_owned())),
            }
        }
        Ok(gates)
    }
}

impl fmt::Display for Gates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings = Gate::ALL.map(|gate| format!("{}={}", gate.name(), self.enabled(gate)));
        f.write_str(&settings.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_change_only_the_gates_they_name() {
        let gates: Gates = "AKSResourceHealth=true, ASOAPI=False,ClusterTopology=true,"
            .parse()
            .unwrap();
        let expected = Gates::default()
            .with(Gate::AksResourceHealth, true)
            .with(Gate::AsoApi, false);
        assert_eq!(gates, expected);
        assert_eq!(gates.to_string().parse(), Ok(expected));
        assert_eq!("".parse(), Ok(Gates::default()));
    }

    #[test]
    fn mistakes_are_refused_by_name() {
        for (list, error) in [
            ("EdgeZone", GateError::Malformed("EdgeZone".into())),
            ("EdgeZone=on", GateError::Malformed("EdgeZone=on".into())),
            ("edgezone=true", GateError::Unknown("edgezone".into())),
            ("AKS=false", GateError::Locked),
        ] {
            assert_eq!(list.parse::<Gates>(), Err(error));
        }
    }
}

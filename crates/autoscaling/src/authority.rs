//! Which API is authoritative for a pair. The Machine API object records this in its spec and status.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::names::Api;

const MIGRATING: &str = "Migrating";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Authority {
    /// The authoritative API. During a handover, the API that was authoritative before it.
    pub(crate) active: Api,
    pub(crate) desired: Api,
    pub(crate) is_migrating: bool,
    /// False if OpenShift's CRDs lack `authoritativeAPI`. The Machine API is then always authoritative.
    pub(crate) supports_handover: bool,
}

impl Authority {
    pub(crate) fn of(object: &Value) -> Self {
        let api = |value: &Value| Api::deserialize(value).ok();
        let (in_spec, status) = (api(&object["spec"]["authoritativeAPI"]), &object["status"]);
        let desired = in_spec.unwrap_or(Api::Machine);
        let is_migrating = status["authoritativeAPI"] == MIGRATING;
        let active = if is_migrating {
            api(&status["synchronizedAPI"]).unwrap_or(desired.other())
        } else {
            api(&status["authoritativeAPI"]).unwrap_or(desired)
        };
        Self {
            active,
            desired,
            is_migrating,
            supports_handover: in_spec.is_some(),
        }
    }

    /// The API that is authoritative once any handover in progress has ended.
    pub(crate) fn next(self) -> Api {
        if self.is_migrating {
            self.desired
        } else {
            self.active
        }
    }

    /// The status that makes `active` the authoritative API.
    pub(crate) fn settled(active: Api) -> Value {
        json!({"authoritativeAPI": active, "synchronizedAPI": active})
    }

    /// The status during a handover, which stops the controllers of both APIs.
    pub(crate) fn migrating(self) -> Value {
        json!({"authoritativeAPI": MIGRATING, "synchronizedAPI": self.active})
    }
}

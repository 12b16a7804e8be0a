//! Which class and remedy each of Azure's error codes gets.

use reqwest::StatusCode;

use super::ArmErrorBody;
use super::Class::{self, NeedsSpecChange, NeedsUser, RetryLater, RetrySoon, Throttled};

#[derive(Clone, Copy)]
pub(super) struct Verdict {
    pub(super) class: Class,
    pub(super) remedy: &'static str,
}

const fn verdict(class: Class, remedy: &'static str) -> Verdict {
    Verdict { class, remedy }
}

pub(super) const CHECK_THE_PATH: &str =
    "if this lasts, check the Resource Manager endpoint and any proxy on the way to it";

pub(super) const THROTTLED: Verdict = verdict(
    Throttled,
    "no action is needed unless this lasts; then look for other heavy users of the subscription, or spread clusters over more subscriptions",
);
const BUSY: Verdict = verdict(
    RetrySoon,
    "no action is needed: this is tried again when the other change has finished",
);
const AZURE_FAULT: Verdict = verdict(
    RetryLater,
    "if this lasts, check Azure Service Health and the resource's activity log",
);
const QUOTA: Verdict = verdict(
    NeedsUser,
    "raise the subscription's quota in this region, or ask for less",
);
const FORBIDDEN: Verdict = verdict(
    NeedsUser,
    "give the identity a role that allows this action on this scope",
);
const MISSING: Verdict = verdict(
    RetryLater,
    "if this lasts, create the resource that the message names, or correct the reference to it",
);
const STALE_TOKEN: Verdict = verdict(
    RetrySoon,
    "if this lasts, check the identity's tenant and the cloud's audience",
);
const REFUSED: Verdict = verdict(
    NeedsUser,
    "correct what Azure's message names, in the spec or in Azure",
);

pub(super) const NO_SUBSCRIPTION: &[&str] = &["SubscriptionNotFound", "InvalidSubscriptionId"];
pub(super) const UNKNOWN_API: &[&str] = &[
    "InvalidResourceType",
    "InvalidResourceNamespace",
    "InvalidApiVersionParameter",
    "NoRegisteredProviderFound",
];

/// These come as 429 too, but concern one resource and say nothing about the request rate.
const LOCKS: &[&str] = &[
    "RetryableError",
    "RetryableErrorDueToAnotherOperation",
    "ReferencedResourceNotProvisioned",
    "AnotherOperationInProgress",
];
/// Network reports its own rate limit as a detail of the code that it also uses for locks.
const RATE_LIMITS: &[&str] = &[
    "RetryableErrorDueToTooManyCalls",
    "RetryableErrorDueTooHighReadDataSize",
    "TooManyRequests",
    "Throttled",
    "SubscriptionRequestsThrottled",
];

const CODES: &[(&[&str], Verdict)] = &[
    (LOCKS, BUSY),
    (
        &[
            "EtagMismatch",
            "PreconditionFailed",
            "Canceled",
            "CanceledAndSupersededDueToAnotherOperation",
            "OperationPreempted",
            "AKSOperationPreempted",
            "AKSOperationPreemptedByDelete",
        ],
        BUSY,
    ),
    // A new resource or principal takes up to a minute to be known everywhere.
    (
        &["InvalidResourceReference"],
        verdict(RetrySoon, MISSING.remedy),
    ),
    (
        &["PrincipalNotFound"],
        verdict(
            RetrySoon,
            "if this lasts, check the principal's ID, and set principalType",
        ),
    ),
    (
        &["ExpiredAuthenticationToken", "InvalidAuthenticationToken"],
        STALE_TOKEN,
    ),
    (
        &[
            "InternalServerError",
            "InternalOperationError",
            "InternalExecutionError",
        ],
        AZURE_FAULT,
    ),
    (
        &[
            "AllocationFailed",
            "ZonalAllocationFailed",
            "OverconstrainedAllocationRequest",
            "OverconstrainedZonalAllocationRequest",
        ],
        verdict(
            RetryLater,
            "Azure is short of this size here: wait, or choose another size, zone or region",
        ),
    ),
    (
        &["ResourceGroupBeingDeleted"],
        verdict(
            RetryLater,
            "wait until the resource group is gone, or use another",
        ),
    ),
    (
        &[
            "InUseSubnetCannotBeDeleted",
            "InUseNetworkSecurityGroupCannotBeDeleted",
            "InUseRouteTableCannotBeDeleted",
            "PublicIPAddressCannotBeDeleted",
            "NicInUse",
            "NicReservedForAnotherVm",
            "CannotDeleteResource",
        ],
        verdict(
            RetryLater,
            "if this lasts, remove what still uses the resource",
        ),
    ),
    (
        &["AuthorizationFailed", "LinkedAuthorizationFailed"],
        FORBIDDEN,
    ),
    (
        &["InvalidAuthenticationTokenTenant"],
        verdict(
            NeedsUser,
            "use an identity of the tenant that the subscription belongs to",
        ),
    ),
    (
        &["InvalidAuthenticationTokenAudience"],
        verdict(
            NeedsUser,
            "set the audience that this Resource Manager expects",
        ),
    ),
    (
        NO_SUBSCRIPTION,
        verdict(NeedsUser, "check the subscription ID and the cloud"),
    ),
    (
        &["ReadOnlyDisabledSubscription", "DisabledSubscription"],
        verdict(NeedsUser, "enable the subscription again"),
    ),
    (
        crate::registration::UNREGISTERED,
        verdict(NeedsUser, crate::registration::REMEDY),
    ),
    (
        &["RequestDisallowedByPolicy"],
        verdict(
            NeedsUser,
            "make the spec comply with the policy, or get an exemption",
        ),
    ),
    (
        &["ScopeLocked"],
        verdict(
            NeedsUser,
            "remove the management lock that the message names",
        ),
    ),
    (
        &[
            "QuotaExceeded",
            "ResourceQuotaExceeded",
            "PublicIPCountLimitReached",
            "ErrCode_InsufficientVCPUQuota",
        ],
        QUOTA,
    ),
    (
        &["SkuNotAvailable"],
        verdict(
            NeedsUser,
            "choose another size, zone or region, or ask Azure for access to this one",
        ),
    ),
    (
        &["SubnetIsFull", "InsufficientSubnetSize"],
        verdict(
            NeedsUser,
            "free addresses in the subnet, or use a larger one",
        ),
    ),
    (
        &["DnsRecordInUse"],
        verdict(NeedsUser, "choose another DNS name, or release this one"),
    ),
    (
        &["RoleAssignmentExists"],
        verdict(
            NeedsUser,
            "use the name of the existing role assignment, or delete that one",
        ),
    ),
    // Not final: a version can reach a region, or a preview a subscription, with no new spec.
    (
        UNKNOWN_API,
        verdict(
            NeedsUser,
            "use a resource type and API version that this cloud and region offer",
        ),
    ),
    (
        &["PropertyChangeNotAllowed"],
        verdict(
            NeedsSpecChange,
            "restore the earlier value, or replace the resource",
        ),
    ),
    (
        &["K8sVersionNotSupported"],
        verdict(
            NeedsSpecChange,
            "choose a version that `az aks get-versions` lists for the region",
        ),
    ),
    (
        &[
            "LocationRequired",
            "LocationNotAvailableForResourceGroup",
            "LocationNotAvailableForResourceType",
        ],
        verdict(
            NeedsSpecChange,
            "set a location that the subscription offers",
        ),
    ),
    (
        &[
            "PrivateIPAddressNotInSubnet",
            "PrivateIPAddressInReservedRange",
        ],
        verdict(
            NeedsSpecChange,
            "choose an address in the subnet other than its first four and its last",
        ),
    ),
    (
        &["InvalidRequestContent"],
        verdict(NeedsSpecChange, "correct the field that the message names"),
    ),
];

/// Judges by the first code that is known, then by the wording, then by the HTTP status.
/// An operation that failed has no status.
pub(super) fn judge(error_body: &ArmErrorBody, code: &str, status: Option<StatusCode>) -> Verdict {
    if status == Some(StatusCode::TOO_MANY_REQUESTS) {
        return if error_body.has(LOCKS) && !error_body.has(RATE_LIMITS) {
            BUSY
        } else {
            THROTTLED
        };
    }
    if let Some(verdict) = error_body.codes().chain([code]).find_map(known) {
        return verdict;
    }
    // This one code stands for a used-up quota, a busy AKS cluster and a forbidden change.
    if error_body.has(&["OperationNotAllowed"]) {
        if error_body.mentions("quota") {
            return QUOTA;
        }
        let aks_conflict = error_body.bare && status == Some(StatusCode::CONFLICT);
        if aks_conflict || error_body.mentions("in progress") {
            return BUSY;
        }
    }
    match status.map(|status| status.as_u16()) {
        Some(300..=399) => verdict(
            RetryLater,
            "redirects are not followed: check the Resource Manager endpoint and any proxy",
        ),
        Some(401) => STALE_TOKEN,
        Some(403) => FORBIDDEN,
        Some(404) => MISSING,
        Some(412) => BUSY,
        Some(408 | 502..=504) => verdict(RetrySoon, AZURE_FAULT.remedy),
        Some(500..) => AZURE_FAULT,
        Some(409) | None => verdict(
            RetryLater,
            "if this lasts, correct what Azure's message names",
        ),
        Some(_) => REFUSED,
    }
}

fn known(code: &str) -> Option<Verdict> {
    CODES
        .iter()
        .find(|(codes, _)| codes.iter().any(|known| known.eq_ignore_ascii_case(code)))
        .map(|(_, verdict)| *verdict)
}

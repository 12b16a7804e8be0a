//! Which class and remedy each of Azure's error codes gets.

use reqwest::StatusCode;

use super::ArmErrorBody;
use super::Class::{self, NeedsSpecChange, NeedsUser, RetryLater, RetrySoon, Throttled};

#[derive(Clone, Copy)]
pub(super) struct Diagnosis {
    pub(super) class: Class,
    pub(super) remedy: &'static str,
}

const fn diagnosis(class: Class, remedy: &'static str) -> Diagnosis {
    Diagnosis { class, remedy }
}

pub(super) const CHECK_ENDPOINT: &str =
    "if this lasts, check the Resource Manager endpoint and any proxy on the way to it";

pub(super) const THROTTLED: Diagnosis = diagnosis(
    Throttled,
    "no action is needed unless this lasts; then look for other heavy users of the subscription, or spread clusters over more subscriptions",
);
const BUSY: Diagnosis = diagnosis(
    RetrySoon,
    "no action is needed: this is tried again when the other change has finished",
);
const AZURE_FAULT: Diagnosis = diagnosis(
    RetryLater,
    "if this lasts, check Azure Service Health and the resource's activity log",
);
const QUOTA: Diagnosis = diagnosis(
    NeedsUser,
    "raise the subscription's quota in this region, or ask for less",
);
const FORBIDDEN: Diagnosis = diagnosis(
    NeedsUser,
    "give the identity a role that allows this action on this scope",
);
const MISSING: Diagnosis = diagnosis(
    RetryLater,
    "if this lasts, create the resource that the message names, or correct the reference to it",
);
const STALE_TOKEN: Diagnosis = diagnosis(
    RetrySoon,
    "if this lasts, check the identity's tenant and the cloud's audience",
);
const REFUSED: Diagnosis = diagnosis(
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

const CODES: &[(&[&str], Diagnosis)] = &[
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
        diagnosis(RetrySoon, MISSING.remedy),
    ),
    (
        &["PrincipalNotFound"],
        diagnosis(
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
        diagnosis(
            RetryLater,
            "Azure is short of this size here: wait, or choose another size, zone or region",
        ),
    ),
    (
        &["ResourceGroupBeingDeleted"],
        diagnosis(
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
        diagnosis(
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
        diagnosis(
            NeedsUser,
            "use an identity of the tenant that the subscription belongs to",
        ),
    ),
    (
        &["InvalidAuthenticationTokenAudience"],
        diagnosis(
            NeedsUser,
            "set the audience that this Resource Manager expects",
        ),
    ),
    (
        NO_SUBSCRIPTION,
        diagnosis(NeedsUser, "check the subscription ID and the cloud"),
    ),
    (
        &["ReadOnlyDisabledSubscription", "DisabledSubscription"],
        diagnosis(NeedsUser, "enable the subscription again"),
    ),
    (
        crate::registration::UNREGISTERED,
        diagnosis(NeedsUser, crate::registration::REMEDY),
    ),
    (
        &["RequestDisallowedByPolicy"],
        diagnosis(
            NeedsUser,
            "make the spec comply with the policy, or get an exemption",
        ),
    ),
    (
        &["ScopeLocked"],
        diagnosis(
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
        diagnosis(
            NeedsUser,
            "choose another size, zone or region, or ask Azure for access to this one",
        ),
    ),
    (
        &["SubnetIsFull", "InsufficientSubnetSize"],
        diagnosis(
            NeedsUser,
            "free addresses in the subnet, or use a larger one",
        ),
    ),
    (
        &["DnsRecordInUse"],
        diagnosis(NeedsUser, "choose another DNS name, or release this one"),
    ),
    (
        &["RoleAssignmentExists"],
        diagnosis(
            NeedsUser,
            "use the name of the existing role assignment, or delete that one",
        ),
    ),
    // Not permanent: a version can reach a region, or a preview be enabled, without a spec change.
    (
        UNKNOWN_API,
        diagnosis(
            NeedsUser,
            "use a resource type and API version that this cloud and region offer",
        ),
    ),
    (
        &["PropertyChangeNotAllowed"],
        diagnosis(
            NeedsSpecChange,
            "restore the earlier value, or replace the resource",
        ),
    ),
    (
        &["K8sVersionNotSupported"],
        diagnosis(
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
        diagnosis(
            NeedsSpecChange,
            "set a location that the subscription offers",
        ),
    ),
    (
        &[
            "PrivateIPAddressNotInSubnet",
            "PrivateIPAddressInReservedRange",
        ],
        diagnosis(
            NeedsSpecChange,
            "choose an address in the subnet other than its first four and its last",
        ),
    ),
    (
        &["InvalidRequestContent"],
        diagnosis(NeedsSpecChange, "correct the field that the message names"),
    ),
];

/// Classifies an error by the first known code, then by its wording, then by the HTTP status. A failed
/// operation has no status.
pub(super) fn classify(
    error_body: &ArmErrorBody,
    code: &str,
    status: Option<StatusCode>,
) -> Diagnosis {
    if status == Some(StatusCode::TOO_MANY_REQUESTS) {
        return if error_body.has(LOCKS) && !error_body.has(RATE_LIMITS) {
            BUSY
        } else {
            THROTTLED
        };
    }
    if let Some(diagnosis) = error_body.codes().chain([code]).find_map(known) {
        return diagnosis;
    }
    // Azure uses this one code for an exhausted quota, a busy AKS cluster and a forbidden change.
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
        Some(300..=399) => diagnosis(
            RetryLater,
            "redirects are not followed: check the Resource Manager endpoint and any proxy",
        ),
        Some(401) => STALE_TOKEN,
        Some(403) => FORBIDDEN,
        Some(404) => MISSING,
        Some(412) => BUSY,
        Some(408 | 502..=504) => diagnosis(RetrySoon, AZURE_FAULT.remedy),
        Some(500..) => AZURE_FAULT,
        Some(409) | None => diagnosis(
            RetryLater,
            "if this lasts, correct what Azure's message names",
        ),
        Some(_) => REFUSED,
    }
}

fn known(code: &str) -> Option<Diagnosis> {
    CODES
        .iter()
        .find(|(codes, _)| codes.iter().any(|known| known.eq_ignore_ascii_case(code)))
        .map(|(_, diagnosis)| *diagnosis)
}

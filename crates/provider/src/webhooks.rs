//! The admission and conversion webhooks. The rules themselves are in `capz-api`.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use capz_api::Fault;
use capz_api::admission::{self, Change};
use capz_api::cluster_api::{Cluster, MachinePool};
use capz_api::infrastructure::{self, Kind};
use capz_api::names::label::CLUSTER_NAME;
use capz_json::text;
use capz_runtime::{Error, Object, chain};
use kube::api::ListParams;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use kube::core::conversion::{ConversionRequest, ConversionResponse, ConversionReview};
use kube::core::response::{StatusCause, StatusDetails, reason};
use kube::core::{DynamicObject, Expression, GroupVersionKind, Selector, Status};
use kube::{Api, Client};
use serde_json::Value;

use crate::Settings;
use crate::context::FIELD_MANAGER;
use crate::install::ACCOUNT;
use crate::shared::discovery;

/// A conversion request may hold a whole list.
const MAX_REQUEST_BYTES: usize = 256 << 20;

type Request = AdmissionRequest<DynamicObject>;

struct Webhooks {
    client: Client,
    rules: admission::Context,
    /// The user name of the manager's ServiceAccount.
    manager: String,
}

/// Serves `/convert`, and every path that starts with `/mutate-` or `/validate-`: the kind is read
/// from the object, so upstream's webhook configurations, which have a path per version, work too.
pub fn router(client: Client, settings: &Settings) -> Router {
    let rules = admission::Context {
        gates: settings.gates.clone(),
        external_service_operator: settings.external_operator,
        ..Default::default()
    };
    let manager = format!("system:serviceaccount:{}:{ACCOUNT}", settings.own_namespace);
    Router::new()
        .route("/convert", post(convert))
        .route("/{path}", post(admit))
        .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
        .with_state(Arc::new(Webhooks {
            client,
            rules,
            manager,
        }))
}

// Both handlers parse their body themselves. The extractor tracks the path of each field, which doubles
// the cost.
async fn convert(body: Bytes) -> Result<Json<ConversionReview>, StatusCode> {
    let review: ConversionReview = serde_json::from_slice(&body).map_err(malformed)?;
    let mut request = ConversionRequest::from_review(review).map_err(malformed)?;
    let converted: Result<Vec<_>, _> = std::mem::take(&mut request.objects)
        .into_iter()
        .map(|object| capz_api::convert(object, &request.desired_api_version))
        .collect();
    let response = ConversionResponse::for_request(request);
    let response = match converted {
        Ok(objects) => response.success(objects),
        Err(fault) => response.failure(Status::failure(&fault.to_string(), reason::UNKNOWN)),
    };
    Ok(Json(response.into_review()))
}

async fn admit(
    State(webhooks): State<Arc<Webhooks>>,
    Path(path): Path<String>,
    body: Bytes,
) -> Result<Json<AdmissionReview<DynamicObject>>, StatusCode> {
    let mut review: Value = serde_json::from_slice(&body).map_err(malformed)?;
    // The objects stay raw JSON: any shape must get an answer, and a patch must fit what was sent.
    let mut take = |pointer| review.pointer_mut(pointer).map_or(Value::Null, Value::take);
    let (old, new) = (take("/request/oldObject"), take("/request/object"));
    let review: AdmissionReview<DynamicObject> =
        serde_json::from_value(review).map_err(malformed)?;
    let request: Request = review.try_into().map_err(malformed)?;
    let allowed = AdmissionResponse::from(&request);
    let response = match path.split_once('-') {
        Some(("mutate", _)) => allowed
            .with_patch(defaults(&old, &new, request.dry_run))
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?,
        Some(("validate", _)) if webhooks.is_own_update(&request, &old, &new) => allowed,
        Some(("validate", _)) => {
            let change = match (&old, &new) {
                (Value::Null, new) => Change::Create(new),
                (old, Value::Null) => Change::Delete(old),
                (old, new) => Change::Update { old, new },
            };
            match webhooks.validate(&request, change).await {
                Ok(faults) if faults.is_empty() => warn(allowed, &old, &new),
                Ok(faults) => deny(allowed, invalid(change.object(), &faults)),
                Err(error) => deny(
                    allowed,
                    Status::failure(&chain(&error), reason::UNKNOWN).with_code(500),
                ),
            }
        }
        _ => return Err(StatusCode::NOT_FOUND),
    };
    Ok(Json(response.into_review()))
}

fn malformed(_: impl std::error::Error) -> StatusCode {
    StatusCode::UNPROCESSABLE_ENTITY
}

fn deny(mut response: AdmissionResponse, status: Status) -> AdmissionResponse {
    (response.allowed, response.result) = (false, status);
    response
}

fn warn(mut response: AdmissionResponse, old: &Value, new: &Value) -> AdmissionResponse {
    let mut warnings = admission::warnings(new);
    if old["spec"] == new["spec"] && !warnings.is_empty() {
        let earlier = admission::warnings(old);
        warnings.retain(|it| !earlier.contains(it));
    }
    response.warnings = Some(warnings.iter().map(Fault::to_string).collect());
    response
}

/// The patch that fills in the defaults of `new`.
fn defaults(old: &Value, new: &Value, dry_run: bool) -> json_patch::Patch {
    let mut defaulted = new.clone();
    // A dry run stores nothing, so any key will do.
    let key = || {
        if dry_run {
            admission::PLACEHOLDER_SSH_KEY.to_owned()
        } else {
            // Generating an RSA key is slow.
            tokio::task::block_in_place(admission::generate_ssh_key)
        }
    };
    admission::default(&mut defaulted, Some(old).filter(|old| !old.is_null()), key);
    json_patch::diff(new, &defaulted)
}

impl Webhooks {
    /// Whether one of our controllers is recording an observed value in a user's object, such as an
    /// endpoint or the range of an existing subnet. Rejecting that would only block the object.
    fn is_own_update(&self, request: &Request, old: &Value, new: &Value) -> bool {
        let options = request.options.as_ref();
        request.user_info.username.as_ref() == Some(&self.manager)
            && options.is_some_and(|options| options.0["fieldManager"] == FIELD_MANAGER)
            && Kind::of(new).is_some()
            && !old.is_null()
    }

    async fn validate(&self, request: &Request, change: Change<'_>) -> Result<Vec<Fault>, Error> {
        let mut rules = admission::Context {
            dry_run: request.dry_run,
            ..self.rules.clone()
        };
        // Read from the API server: a stale cache could let two requests remove the last two system pools.
        let needs = admission::needs(change);
        let namespace = request.namespace.as_deref().unwrap_or_default();
        let api =
            |resource| Api::<Object>::namespaced_with(self.client.clone(), namespace, &resource);
        if let Some(name) = needs.cluster {
            let found = api(Cluster::api_resource()).get_opt(name).await;
            let found = found.map_err(|error| Error::kube("read the Cluster", error))?;
            rules.cluster = found.map(|cluster| cluster.parse()).transpose()?;
        }
        // The API server goes through the whole namespace for this list, and an ending Cluster needs no pool.
        let is_ending = rules.cluster.as_ref().is_some_and(Cluster::is_deleting);
        if let Some(cluster) = needs.pools.filter(|_| !is_ending) {
            let selector = Selector::from(Expression::Equal(CLUSTER_NAME.into(), cluster.into()));
            let listed = api(Kind::ManagedMachinePool.api_resource())
                .list(&ListParams::default().labels_from(&selector))
                .await;
            let listed = listed.map_err(|error| Error::kube("list the Cluster's pools", error))?;
            let parse = |pool: &Object| infrastructure::parse(&pool.value()).ok();
            rules.pools = listed.iter().filter_map(parse).collect();
        }
        // They may be thousands, and matter to a deletion only under the Cluster's protection.
        let is_moot = matches!(change, Change::Delete(_))
            && !admission::protects_parts(rules.cluster.as_ref());
        if needs.machine_pools && !is_moot {
            let machine_pools = api(MachinePool::api_resource());
            let listed = machine_pools.list(&ListParams::default()).await;
            let listed = listed.map_err(|error| Error::kube("list the MachinePools", error))?;
            rules.machine_pools = listed.iter().filter_map(|pool| pool.parse().ok()).collect();
        }
        let is_checked = !(rules.external_service_operator || matches!(change, Change::Delete(_)));
        for type_ in admission::foreign_types(change.object()) {
            if is_checked && self.serves(&type_).await? {
                rules.external_types.push(type_);
            }
        }
        Ok(admission::validate(change, &rules))
    }

    async fn serves(&self, [api_version, kind]: &[String; 2]) -> Result<bool, Error> {
        let (group, version) = capz_json::split_api_version(api_version);
        let type_ = GroupVersionKind::gvk(group, version, kind);
        Ok(discovery::find(&self.client, &type_).await?.is_some())
    }
}

/// Rejects an invalid object. The causes let kubectl and the sandbox show each fault with its field.
fn invalid(object: &Value, faults: &[Fault]) -> Status {
    let causes = faults.iter().map(|fault| StatusCause {
        reason: "FieldValueInvalid".to_owned(),
        field: fault.field.clone(),
        message: format!("{}; {}", fault.problem, fault.remedy),
    });
    let details = StatusDetails {
        kind: text(&object["kind"]).to_owned(),
        name: text(&object["metadata"]["name"]).to_owned(),
        causes: causes.collect(),
        group: String::new(),
        uid: String::new(),
        retry_after_seconds: 0,
    };
    let message = Vec::from_iter(faults.iter().map(Fault::to_string)).join("\n");
    Status::failure(&message, reason::INVALID)
        .with_code(422)
        .with_details(details)
}

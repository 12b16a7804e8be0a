//! The admission and conversion webhooks. The rules themselves are `capz-api`'s.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use capz_api::Fault;
use capz_api::admission::{self, Change};
use capz_api::cluster_api::{Cluster, MachinePool};
use capz_api::infrastructure::{self, Kind};
use capz_api::names::label::CLUSTER_NAME;
use capz_runtime::{Error, Object, chain};
use kube::api::ListParams;
use kube::core::{Expression, Selector};
use kube::{Api, Client};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Settings;
use crate::context::FIELD_MANAGER;
use crate::install::ACCOUNT;

/// A conversion request may hold a whole list.
const LARGEST_REQUEST: usize = 256 << 20;

struct Webhooks {
    client: Client,
    rules: admission::Context,
    /// The user name of the manager's ServiceAccount.
    manager: String,
}

#[derive(Deserialize)]
struct Review<T> {
    request: T,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Admission {
    uid: String,
    namespace: String,
    object: Value,
    old_object: Value,
    dry_run: bool,
    user_info: Value,
    options: Value,
}

#[derive(Deserialize)]
struct Conversion {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    desired: String,
    objects: Vec<Value>,
}

/// Serves `/convert`, and every path that starts with `/mutate-` or `/validate-`: the object says
/// what it is, so upstream's configurations, which have a path for each version, work too.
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
        .layer(DefaultBodyLimit::max(LARGEST_REQUEST))
        .with_state(Arc::new(Webhooks {
            client,
            rules,
            manager,
        }))
}

async fn convert(Json(Review { request }): Json<Review<Conversion>>) -> Json<Value> {
    let Conversion {
        uid,
        desired,
        objects,
    } = request;
    let converted: Result<Vec<_>, _> = objects
        .into_iter()
        .map(|object| capz_api::convert(object, &desired))
        .collect();
    let response = match converted {
        Ok(objects) => {
            // The macro would copy the objects.
            let mut response = json!({"uid": uid, "result": {"status": "Success"}});
            response["convertedObjects"] = Value::Array(objects);
            response
        }
        Err(fault) => {
            json!({"uid": uid, "result": {"status": "Failure", "message": fault.to_string()}})
        }
    };
    let mut review = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview"});
    review["response"] = response;
    Json(review)
}

async fn admit(
    State(webhooks): State<Arc<Webhooks>>,
    Path(path): Path<String>,
    Json(Review { request }): Json<Review<Admission>>,
) -> Result<Json<Value>, StatusCode> {
    let uid = request.uid.clone();
    let mut response = match path.split_once('-') {
        Some(("mutate", _)) => mutate(request),
        Some(("validate", _)) => webhooks.validate(&request).await.unwrap_or_else(
            |error| json!({"allowed": false, "status": {"code": 500, "message": chain(&error)}}),
        ),
        _ => return Err(StatusCode::NOT_FOUND),
    };
    response["uid"] = uid.into();
    Ok(Json(
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
    ))
}

fn mutate(request: Admission) -> Value {
    let mut defaulted = request.object.clone();
    // A dry run stores nothing, so any key will do.
    let key = || {
        if request.dry_run {
            admission::PLACEHOLDER_SSH_KEY.to_owned()
        } else {
            // It takes a while.
            tokio::task::block_in_place(admission::generate_ssh_key)
        }
    };
    admission::default(
        &mut defaulted,
        Some(&request.old_object).filter(|old| !old.is_null()),
        key,
    );
    let patch = json!(json_patch::diff(&request.object, &defaulted)).to_string();
    json!({"allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch)})
}

impl Webhooks {
    /// Whether one of our controllers is noting a fact in a user's object, such as an endpoint or the
    /// range of a borrowed subnet. Refusing that would stall the object, and change no fact.
    fn is_own_update(&self, request: &Admission) -> bool {
        request.user_info["username"] == *self.manager
            && request.options["fieldManager"] == FIELD_MANAGER
            && Kind::of(&request.object).is_some()
            && !request.old_object.is_null()
    }

    async fn validate(&self, request: &Admission) -> Result<Value, Error> {
        if self.is_own_update(request) {
            return Ok(json!({"allowed": true}));
        }
        let change = match (&request.old_object, &request.object) {
            (Value::Null, new) => Change::Create(new),
            (old, Value::Null) => Change::Delete(old),
            (old, new) => Change::Update { old, new },
        };
        let mut rules = admission::Context {
            dry_run: request.dry_run,
            ..self.rules.clone()
        };
        // Read afresh: a cache could let two requests remove the last two system pools.
        let (needs, namespace) = (admission::needs(change), &request.namespace);
        let api =
            |resource| Api::<Object>::namespaced_with(self.client.clone(), namespace, &resource);
        if let Some(name) = needs.cluster {
            let found = api(Cluster::api_resource())
                .get_opt(name)
                .await
                .map_err(|error| Error::kube("read the Cluster", error))?;
            rules.cluster = found.map(|cluster| cluster.parse()).transpose()?;
        }
        if let Some(cluster) = needs.pools {
            let selector = Selector::from(Expression::Equal(CLUSTER_NAME.into(), cluster.into()));
            let listed = api(Kind::ManagedMachinePool.api_resource())
                .list(&ListParams::default().labels_from(&selector))
                .await;
            let listed = listed.map_err(|error| Error::kube("list the Cluster's pools", error))?;
            rules.pools = listed
                .iter()
                .filter_map(|pool| infrastructure::parse(&pool.value()).ok())
                .collect();
        }
        if needs.machine_pools {
            let listed = api(MachinePool::api_resource())
                .list(&ListParams::default())
                .await;
            let listed = listed.map_err(|error| Error::kube("list the MachinePools", error))?;
            rules.machine_pools = listed.iter().filter_map(|pool| pool.parse().ok()).collect();
        }
        let faults = admission::validate(change, &rules);
        Ok(if faults.is_empty() {
            json!({"allowed": true})
        } else {
            refusal(change.object(), &faults)
        })
    }
}

/// The causes let kubectl, and the sandbox, show each fault with its field.
fn refusal(object: &Value, faults: &[Fault]) -> Value {
    let causes = faults.iter().map(|fault| {
        json!({"reason": "FieldValueInvalid", "field": fault.field, "message": format!("{}; {}", fault.problem, fault.remedy)})
    });
    let message = faults
        .iter()
        .map(Fault::to_string)
        .collect::<Vec<_>>()
        .join("\n");
    let details = json!({"kind": object["kind"], "name": object["metadata"]["name"], "causes": causes.collect::<Vec<_>>()});
    json!({"allowed": false, "status": {"code": 422, "reason": "Invalid", "message": message, "details": details}})
}

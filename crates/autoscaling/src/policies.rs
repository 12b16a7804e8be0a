//! ValidatingAdmissionPolicies: mirrors are read-only, and a group has one MachineAutoscaler.
//!
//! The mirror policies take Machine API objects as parameters. An API server that lacks that kind would
//! keep looking for it, so the manager installs these policies itself, and only on OpenShift.

use std::collections::BTreeSet;

use capz_api::names::annotation::PAUSED;
use capz_api::{autoscaling, infrastructure};
use capz_runtime::{ApiResource, Error};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams};
use kube::core::GroupVersionKind;
use serde_json::{Value, json};

use crate::context::{Context, FIELD_MANAGER};
use crate::names::{AUTOSCALER, Api, CAPACITY, LIMITS_OWNER, MACHINE, MACHINE_SET, SYNC_STATE};

/// The controllers of both APIs, on OpenShift and as clusterctl installs them.
const CONTROLLERS: [&str; 5] = [
    "system:serviceaccount:openshift-machine-api:machine-api-controllers",
    "system:serviceaccount:openshift-cluster-api:capi-controllers",
    "system:serviceaccount:openshift-cluster-api:capi-manager",
    "system:serviceaccount:openshift-cluster-api:capz-manager",
    "system:serviceaccount:capi-system:capi-manager",
];
const GROUP: &str = "admissionregistration.k8s.io";
const POLICY: &str = "ValidatingAdmissionPolicy";
const ONE_AUTOSCALER: &str = "capz-one-machineautoscaler";

/// The policy that refuses a second MachineAutoscaler for one target, with its bindings.
pub(crate) fn for_autoscalers() -> Vec<Value> {
    let group = |object: &str| {
        let version = format!("{object}.spec.scaleTargetRef.?apiVersion.orValue('')");
        let groups = json!(Api::BOTH.map(Api::group));
        format!("{version}.split('/')[0] in {groups}")
    };
    let same = |other: &str| {
        let fields = ["kind", "name"].map(|field| {
            format!("object.spec.scaleTargetRef.{field} == {other}.spec.scaleTargetRef.{field}")
        });
        format!("{} && {}", fields.join(" && "), group(other))
    };
    let autoscalers = autoscaling::machine_autoscalers();
    let spec = json!({
        // The policy fails while its CRD is new, and the controller resolves duplicates anyway.
        "failurePolicy": "Ignore",
        "paramKind": {"apiVersion": autoscalers.api_version, "kind": autoscalers.kind},
        "matchConstraints": {"resourceRules": [rule(&autoscalers, &["CREATE", "UPDATE"])]},
        "matchConditions": named([
            ("targetsGroup", group("object")),
            // An existing duplicate must stay editable, so that its finalizer can be removed.
            ("targetIsNew", format!("oldObject == null || !({})", same("oldObject"))),
            ("isAnother", "params.metadata.name != object.metadata.name || params.metadata.namespace != request.namespace".into()),
            ("otherStays", "!has(params.metadata.deletionTimestamp)".into()),
        ]),
        "validations": [{
            "expression": format!("!({})", same("params")),
            "messageExpression": "'spec.scaleTargetRef: MachineAutoscaler ' + params.metadata.namespace + '/' + params.metadata.name + ' already has this target; edit or delete that one'",
        }],
    });
    // On OpenShift, MachineAutoscalers in the two namespaces can name the same target.
    let across = Api::BOTH.map(|api| {
        let name = format!("{ONE_AUTOSCALER}-{}", api.namespace());
        let params = Some(params(Some(api.other())));
        binding(&name, ONE_AUTOSCALER, Some(api), params)
    });
    let within = binding(ONE_AUTOSCALER, ONE_AUTOSCALER, None, Some(params(None)));
    [[object(POLICY, ONE_AUTOSCALER, &spec), within], across].concat()
}

/// Installs the mirror policies, or removes them if we do not run the sync.
pub(crate) async fn reconcile(ctx: &Context) -> Result<(), Error> {
    let client = ctx.caches.client();
    let reviews = kube::Api::<SelfSubjectReview>::all(client.clone());
    let request = SelfSubjectReview::default();
    let review = reviews.create(&PostParams::default(), &request).await;
    let review = review.map_err(|error| Error::kube("ask who the manager is", error))?;
    let manager = review.status.and_then(|status| status.user_info?.username);
    let namespace = &ctx.release.namespace;
    let autoscaler = format!("system:serviceaccount:{namespace}:{AUTOSCALER}");

    let own = Vec::from_iter(manager.into_iter().chain(ctx.settings.sync_user()));
    for object in for_mirrors(&own, &autoscaler) {
        let kind = capz_json::text(&object["kind"]);
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1", kind));
        let api = kube::Api::<DynamicObject>::all_with(client.clone(), &resource);
        let name = capz_json::text(&object["metadata"]["name"]);
        let failed = |error| Error::kube(format!("write {kind} {name}"), error);
        if ctx.platform.needs_sync() {
            let params = PatchParams::apply(FIELD_MANAGER).force();
            let applied = api.patch(name, &params, &Patch::Apply(&object)).await;
            applied.map_err(failed)?;
        } else if let Err(error) = api.delete(name, &DeleteParams::default()).await
            && !matches!(&error, kube::Error::Api(status) if status.is_not_found())
        {
            return Err(failed(error));
        }
    }
    Ok(())
}

/// The policies for mirrors, each followed by its binding of the same name. `own` are the users as which
/// the manager writes.
pub(crate) fn for_mirrors(own: &[String], autoscaler: &str) -> Vec<Value> {
    let exempt = BTreeSet::from_iter(own.iter().map(String::as_str).chain(CONTROLLERS));
    let is_outsider = format!("!(request.userInfo.username in {})", json!(exempt));
    let mut objects = Vec::new();
    for kind in [MACHINE_SET, MACHINE] {
        for api in Api::BOTH {
            for (job, (mut spec, params_in)) in [
                ("mirrors", read_only(api, kind, autoscaler)),
                ("twins", no_second_authority(api, kind)),
            ] {
                let mut conditions = vec![("isOutsider", is_outsider.clone())];
                if let Some(resource) = params_in.map(|api| api.resource(kind)) {
                    spec["paramKind"] = json!({"apiVersion": resource.api_version, "kind": kind});
                    let has_same_name = "params.metadata.name == object.metadata.name";
                    conditions.push(("isTwin", has_same_name.into()));
                }
                spec["matchConditions"] = named(conditions);
                let name = format!("capz-{job}.{}.{}", api.resource(kind).plural, api.group());
                let params = params_in.map(|api| params(Some(api)));
                objects.push(object(POLICY, &name, &spec));
                objects.push(binding(&name, &name, Some(api), params));
            }
        }
    }
    objects
}

/// The spec of the policy that makes mirrors read-only, and the API whose objects are its parameters.
fn read_only(api: Api, kind: &str, autoscaler: &str) -> (Value, Option<Api>) {
    let (is_set, resource) = (kind == MACHINE_SET, api.resource(kind));
    let mut rules = vec![rule(&resource, &["UPDATE"])];
    if is_set {
        rules[0]["resources"] = json!([resource.plural, format!("{}/scale", resource.plural)]);
    } else if api == Api::Cluster {
        let azure_machines = infrastructure::Kind::Machine.api_resource();
        rules.push(rule(&azure_machines, &["UPDATE"]));
    }
    // A Scale object has no `authoritativeAPI`, so even Machine API sets need the parameter.
    let state = match (api, is_set) {
        (Api::Machine, false) => "oldObject",
        (Api::Machine, true) => "(variables.isScale ? params : oldObject)",
        (Api::Cluster, _) => "params",
    };
    let params_in = (is_set || api == Api::Cluster).then_some(Api::Machine);
    let only = |changed: &str, allowed: &[&str]| {
        format!("variables.{changed}.all(key, key in {})", json!(allowed))
    };
    let replicas: &[&str] = if is_set { &["replicas"] } else { &[] };
    let marks = if is_set { &[] } else { api.delete_marks() };
    let is_autoscaling = [
        format!("request.userInfo.username == {}", json!(autoscaler)),
        "variables.authority != 'Migrating'".to_owned(),
        only("spec", replicas),
        only("annotations", marks),
        only("labels", &[]),
        "object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences".to_owned(),
        "object.metadata.?finalizers == oldObject.metadata.?finalizers".to_owned(),
    ];
    let guarded = format!(
        "key.contains('machine.openshift.io/') || key.contains('cluster.x-k8s.io/') || key.contains('kubernetes.io/') && !key.startsWith('kubectl.') && !key.startsWith('app.') || {}.exists(start, key.startsWith(start))",
        json!([CAPACITY, SYNC_STATE, LIMITS_OWNER]),
    );
    // The sync lists what it has copied from the other half.
    let copied = format!(
        "oldObject.metadata.?annotations[?'{SYNC_STATE}copied'].orValue('').contains('\"' + key + '\"')"
    );
    let is_harmless = [
        only("spec", &["authoritativeAPI"]),
        format!("!(variables.labels + variables.annotations).exists(key, {guarded} || {copied})"),
        format!("request.userInfo.username != {}", json!(autoscaler)),
    ];
    let remedy = format!(
        "it is a mirror, which is read-only; change the {kind} of this name in {}",
        api.other().namespace()
    );
    let mut validations = vec![json!({
        "expression": format!("variables.authority == {} || {} || {}", json!(api), is_autoscaling.join(" && "), is_harmless.join(" && ")),
        "messageExpression": format!("variables.authority == 'Migrating' ? 'authority is being handed over; try again in a moment' : '{remedy}'"),
        "reason": "Forbidden",
    })];
    if params_in.is_none() {
        validations.push(json!({
            "expression": "!('authoritativeAPI' in variables.spec) || variables.authority == 'Migrating' || !has(object.metadata.deletionTimestamp) && oldObject.?status.?phase.orValue('') != 'Provisioning'",
            "message": "spec.authoritativeAPI: cannot change while the machine is being created or deleted; wait for that to end",
            "reason": "Forbidden",
        }));
    }
    let spec = json!({
        "matchConstraints": {"resourceRules": rules},
        "variables": named([
            ("isScale", "request.?subResource.orValue('') == 'scale'".into()),
            ("authority", authority(state)),
            ("spec", changed_keys("?spec")),
            ("labels", changed_keys("metadata.?labels")),
            ("annotations", changed_keys("metadata.?annotations")),
        ]),
        "validations": validations,
    });
    (spec, params_in)
}

/// The policy that refuses to create an active object while the other API has an authoritative object
/// of the same name. Returns the same as [`read_only`].
fn no_second_authority(api: Api, kind: &str) -> (Value, Option<Api>) {
    let is_paused = |object| format!("{object}.metadata.?annotations[?'{PAUSED}'].hasValue()");
    let (authority, paused, remedy) = match api {
        Api::Machine => (
            "object.?spec.?authoritativeAPI.orValue('')".to_owned(),
            is_paused("params"),
            "set spec.authoritativeAPI to ClusterAPI".to_owned(),
        ),
        Api::Cluster => (
            authority("params"),
            is_paused("object"),
            format!("give this one the annotation {PAUSED}"),
        ),
    };
    let expression = format!("{authority} == 'ClusterAPI' || {paused}");
    let message = format!(
        "a {kind} of this name in {} is authoritative; choose another name, or {remedy}",
        api.other().namespace()
    );
    let spec = json!({
        "matchConstraints": {"resourceRules": [rule(&api.resource(kind), &["CREATE"])]},
        "validations": [{"expression": expression, "message": message, "reason": "Forbidden"}],
    });
    (spec, Some(api.other()))
}

/// The CEL expression for the authoritative API of the Machine API object in the variable `object`.
fn authority(object: &str) -> String {
    format!(
        "{object}.?status.?authoritativeAPI.orValue({object}.?spec.?authoritativeAPI.orValue('MachineAPI'))"
    )
}

/// The keys of a map that a request adds, changes or removes.
fn changed_keys(path: &str) -> String {
    let [new, old] =
        ["object", "oldObject"].map(|object| format!("dyn({object}).{path}.orValue({{}})"));
    format!(
        "{new}.filter(key, !(key in {old}) || {old}[key] != {new}[key]) + {old}.filter(key, !(key in {new}))"
    )
}

fn named(expressions: impl IntoIterator<Item = (&'static str, String)>) -> Value {
    let entry =
        |(name, expression): (&str, String)| json!({"name": name, "expression": expression});
    expressions.into_iter().map(entry).collect()
}

fn rule(resource: &ApiResource, operations: &[&str]) -> Value {
    json!({"apiGroups": [resource.group], "apiVersions": ["*"], "resources": [resource.plural], "operations": operations})
}

/// A `paramRef` for every object in the namespace of `api`, or else in the request's namespace.
fn params(api: Option<Api>) -> Value {
    let mut params = json!({"selector": {}, "parameterNotFoundAction": "Allow"});
    if let Some(api) = api {
        params["namespace"] = api.namespace().into();
    }
    params
}

/// With `api`, the binding applies only in that API's namespace.
fn binding(name: &str, policy: &str, api: Option<Api>, params: Option<Value>) -> Value {
    let mut spec = json!({"policyName": policy, "validationActions": ["Deny"]});
    if let Some(api) = api {
        let labels = json!({"kubernetes.io/metadata.name": api.namespace()});
        spec["matchResources"] = json!({"namespaceSelector": {"matchLabels": labels}});
    }
    if let Some(params) = params {
        spec["paramRef"] = params;
    }
    object("ValidatingAdmissionPolicyBinding", name, &spec)
}

fn object(kind: &str, name: &str, spec: &Value) -> Value {
    json!({"apiVersion": format!("{GROUP}/v1"), "kind": kind, "metadata": {"name": name}, "spec": spec})
}

//! A user's settings: parts of the Deployment and the ServiceAccount, which are merged into ours.

use capz_api::Fault;
use capz_api::aso::Policy;
use capz_json::{fields_of, is_empty, items, text};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::ServiceAccount;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{ACCOUNT, CONTAINER, DEPLOYMENT, NAMESPACE};

/// Merges `part` into the one of `objects` that has its kind and name.
pub fn apply(objects: &mut [Value], part: &Value) -> Result<(), Fault> {
    let (kind, name) = (text(&part["kind"]), text(&part["metadata"]["name"]));
    match (kind, name) {
        ("Deployment", DEPLOYMENT) => check::<Deployment>(part)?,
        ("ServiceAccount", ACCOUNT) => check::<ServiceAccount>(part)?,
        _ => {
            let remedy = format!(
                "give parts of the Deployment {DEPLOYMENT} or the ServiceAccount {ACCOUNT}"
            );
            return Err(Fault::new("", "takes no settings", remedy));
        }
    }
    if part["metadata"]["namespace"]
        .as_str()
        .is_some_and(|it| it != NAMESPACE)
    {
        let remedy = "remove it; clusterctl's --target-namespace moves all objects";
        return Err(Fault::new("metadata.namespace", "cannot be set", remedy));
    }
    for (at, container) in items(&part["spec"]["template"]["spec"]["containers"]).enumerate() {
        if container["name"] == CONTAINER {
            check_manager(container).map_err(|fault| Fault {
                field: format!("spec.template.spec.containers[{at}].{}", fault.field),
                ..fault
            })?;
        } else if container["image"].is_null() {
            let field = format!("spec.template.spec.containers[{at}].name");
            let remedy = format!("write {CONTAINER}, or give a further container its image");
            return Err(Fault::new(&field, "names no container", remedy));
        }
    }
    for object in objects
        .iter_mut()
        .filter(|it| it["kind"] == kind && it["metadata"]["name"] == name)
    {
        merge(object, part, "");
        if kind == "Deployment" {
            follow_ports(object)?;
        }
    }
    Ok(())
}

fn check_manager(container: &Value) -> Result<(), Fault> {
    if container.get("image").is_some() {
        return Err(Fault::new("image", "cannot be set here", "give --image"));
    }
    let is_invalid = |it: &Value| {
        it["name"] == "DEFAULT_RECONCILE_POLICY"
            && it["value"]
                .as_str()
                .is_some_and(|it| !it.is_empty() && Policy::parse(it).is_none())
    };
    match items(&container["env"]).position(is_invalid) {
        Some(at) => Err(Fault::new(
            format!("env[{at}].value"),
            "is not a policy",
            "use manage, detach-on-delete or skip",
        )),
        None => Ok(()),
    }
}

/// The probes and the Service name their ports, so those must be where the flags make the manager listen.
fn follow_ports(deployment: &mut Value) -> Result<(), Fault> {
    let containers = deployment
        .pointer_mut("/spec/template/spec/containers")
        .and_then(Value::as_array_mut);
    let manager = containers.and_then(|all| all.iter_mut().find(|it| it["name"] == CONTAINER));
    let manager = manager.ok_or_else(|| {
        Fault::new(
            "spec.template.spec.containers",
            "would lack the manager",
            "remove the null",
        )
    })?;
    for (name, flag) in [
        ("healthz", "--health-addr"),
        ("metrics", "--diagnostics-address"),
        ("webhook-server", "--webhook-port"),
    ] {
        let number =
            flag_value(manager, flag).and_then(|it| it.rsplit(':').next()?.parse::<u16>().ok());
        let ports = manager
            .get_mut("ports")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten();
        for (port, number) in ports
            .filter(|it| it["name"] == name)
            .zip(number.filter(|it| *it > 0))
        {
            port["containerPort"] = number.into();
        }
    }
    Ok(())
}

/// Whether a Deployment has several managers. Those must elect a leader, or all of them would write to Azure.
pub fn has_replicas(deployment: &Value) -> Result<bool, Fault> {
    let replicas = deployment["spec"]["replicas"].as_i64().unwrap_or(1);
    let election = items(&container(deployment)["args"])
        .filter(|it| flag(it) == "--leader-elect")
        .last();
    match replicas {
        ..0 => Err(Fault::new("spec.replicas", "is negative", "give 1 or more")),
        2.. if !matches!(
            election.map(text),
            Some("--leader-elect" | "--leader-elect=true")
        ) =>
        {
            Err(Fault::new(
                "spec.replicas",
                "is above 1 without leader election",
                "remove --leader-elect=false from the settings",
            ))
        }
        _ => Ok(replicas > 1),
    }
}

/// The last value that a container's arguments give a flag, as `--name=value` or as two words.
pub(crate) fn flag_value<'a>(container: &'a Value, name: &str) -> Option<&'a str> {
    let arguments = container["args"].as_array()?;
    let at = arguments.iter().rposition(|it| flag(it) == name)?;
    let joined = text(&arguments[at]).split_once('=').map(|it| it.1);
    joined.or_else(|| arguments.get(at + 1)?.as_str())
}

/// The manager's container in a Deployment, or in a part of one.
pub fn container(deployment: &Value) -> &Value {
    let mut containers = items(&deployment["spec"]["template"]["spec"]["containers"]);
    containers
        .find(|it| it["name"] == CONTAINER)
        .unwrap_or(&Value::Null)
}

/// The flag of an argument such as `--v=2`.
pub(crate) fn flag(argument: &Value) -> &str {
    text(argument).split('=').next().unwrap_or_default()
}

/// `key` is the name of the field that holds `ours`.
fn merge(ours: &mut Value, theirs: &Value, key: &str) {
    match (ours, theirs) {
        (Value::Object(ours), Value::Object(theirs)) => {
            for (key, value) in theirs {
                match value {
                    Value::Null => drop(ours.remove(key)),
                    _ => merge(ours.entry(key).or_insert(Value::Null), value, key),
                }
            }
        }
        (Value::Array(ours), Value::Array(theirs)) if key == "args" => {
            ours.retain(|it| theirs.iter().all(|other| flag(other) != flag(it)));
            ours.extend_from_slice(theirs);
        }
        (Value::Array(ours), Value::Array(theirs)) if key != "command" => {
            let id = match key {
                "volumeMounts" => "mountPath",
                "topologySpreadConstraints" => "topologyKey",
                _ => "name",
            };
            for item in theirs {
                match ours
                    .iter_mut()
                    .find(|it| *it == item || it[id].is_string() && it[id] == item[id])
                {
                    Some(found) if key == "containers" => merge(found, item, ""),
                    Some(found) => found.clone_from(item),
                    None => ours.push(item.clone()),
                }
            }
        }
        (ours, theirs) => ours.clone_from(theirs),
    }
}

/// clusterctl would drop a misspelt field in silence.
fn check<K: DeserializeOwned + Serialize>(part: &Value) -> Result<(), Fault> {
    let mut part = part.clone();
    capz_json::drop_nulls(&mut part);
    let is_understood =
        |part: &Value| K::deserialize(part).is_ok_and(|known| contains(&json!(known), part));
    if is_understood(&part) {
        return Ok(());
    }
    let field = first_fault(&part, &|whole| is_understood(&whole), "");
    let remedy = format!(
        "correct its name or its value; `kubectl explain {}` lists the fields, and text that reads as a number needs quotes",
        text(&part["kind"]).to_lowercase()
    );
    Err(Fault::new(
        &field,
        "is not a field, or has the wrong type",
        remedy,
    ))
}

fn contains(whole: &Value, part: &Value) -> bool {
    match part {
        Value::Object(fields) => fields
            .iter()
            .all(|(key, it)| whole.get(key).is_some_and(|whole| contains(whole, it))),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .all(|(at, it)| contains(&whole[at], it)),
        _ => !whole.is_null(),
    }
}

/// The path to a value that is not understood. `is_understood` puts a value back in its place, alone.
fn first_fault(value: &Value, is_understood: &dyn Fn(Value) -> bool, path: &str) -> String {
    let emptied = if value.is_array() {
        json!([])
    } else {
        json!({})
    };
    if is_empty(value) || !is_understood(emptied) {
        return path.to_owned();
    }
    for (key, member) in fields_of(value) {
        let in_place = |member: Value| is_understood(json!({key: member}));
        if !in_place(member.clone()) {
            return first_fault(
                member,
                &in_place,
                format!("{path}.{key}").trim_start_matches('.'),
            );
        }
    }
    let in_place = |item: Value| is_understood(json!([item]));
    match items(value)
        .enumerate()
        .find(|(_, item)| !in_place((*item).clone()))
    {
        Some((at, item)) => first_fault(item, &in_place, &format!("{path}[{at}]")),
        None => path.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::install::Workload;

    fn with(pod: Value) -> Result<Value, Fault> {
        let mut objects = [Workload::default_deployment()];
        let part = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": DEPLOYMENT}, "spec": {"template": {"spec": pod}}});
        apply(&mut objects, &part).map(|()| objects[0].take())
    }

    #[test]
    fn flags_and_named_items_replace_ours_and_the_rest_is_added() {
        let proxy = json!({"name": "AZURE_SUBSCRIPTION_ID", "value": "s"});
        let manager =
            json!({"name": "manager", "args": ["--v", "2", "--namespace=a"], "env": [proxy]});
        let merged = with(json!({"containers": [manager], "tolerations": [{"key": "k"}], "nodeSelector": {"kubernetes.io/arch": null}})).unwrap();
        let args = Vec::from_iter(items(&container(&merged)["args"]).map(text));
        assert!(
            args.starts_with(&["--leader-elect"])
                && args.ends_with(&["--service-operator=builtin", "--v", "2", "--namespace=a"])
        );
        assert_eq!(container(&merged)["env"][2], proxy);
        let pod = &merged["spec"]["template"]["spec"];
        assert_eq!(pod["tolerations"][1]["key"], "k");
        assert_eq!(pod["nodeSelector"], json!({"kubernetes.io/os": "linux"}));
    }

    #[test]
    fn the_ports_follow_the_flags_and_replicas_need_an_election() {
        let args = [
            "--webhook-port",
            "9555",
            "--health-addr=[::]:9999",
            "--leader-elect=false",
        ];
        let mut merged = with(json!({"containers": [{"name": "manager", "args": args}]})).unwrap();
        let ports = items(&container(&merged)["ports"]).map(|it| it["containerPort"].clone());
        assert_eq!(Vec::from_iter(ports), [9999, 8443, 9555]);
        assert!(!has_replicas(&merged).unwrap());
        for replicas in [-1, 2] {
            merged["spec"]["replicas"] = replicas.into();
            assert_eq!(has_replicas(&merged).unwrap_err().field, "spec.replicas");
        }
    }

    #[test]
    fn a_mistake_is_named_by_its_field() {
        let manager =
            |key: &str, value: Value| json!({"containers": [{"name": "manager", key: value}]});
        for (pod, field) in [
            (json!({"tolerances": []}), "tolerances"),
            (json!({"hostNetwork": "yes"}), "hostNetwork"),
            (
                manager("env", json!([{"name": "A"}, {"name": "B", "value": 1}])),
                "containers[0].env[1].value",
            ),
            (manager("args", json!("--v=2")), "containers[0].args"),
            (manager("image", json!("a")), "containers[0].image"),
            (
                manager(
                    "env",
                    json!([{"name": "DEFAULT_RECONCILE_POLICY", "value": "skp"}]),
                ),
                "containers[0].env[0].value",
            ),
            (json!({"containers": null}), "containers"),
            (
                json!({"containers": [{"name": "manger"}]}),
                "containers[0].name",
            ),
        ] {
            assert_eq!(
                with(pod).unwrap_err().field,
                format!("spec.template.spec.{field}")
            );
        }
    }
}

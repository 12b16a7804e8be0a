//! Arranges the objects into one tree for each Cluster.

use std::collections::{BTreeSet, HashMap};

use capz_api::cluster_api::Cluster as ClusterKind;
use capz_api::names::label;
use capz_api::{aso, version};
use capz_arm::ArmId;
use capz_plan::kinds::aso::AGENT_POOL;
use capz_provider::{Activity, activities};
use capz_runtime::Object;
use capz_runtime::conditions::{Conditions, Severity};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::cause::{self, Cause};
use super::health::{self, Health, Nodes, State};
use super::login::{self, IDENTITY};
use super::read::Snapshot;

/// Ownership nests six deep. Only a cycle gets this far.
const MAX_DEPTH: usize = 16;

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Cluster {
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) state: State,
    /// Of the control plane.
    pub(super) version: Option<String>,
    pub(super) oldest_pool_version: Option<String>,
    pub(super) nodes: Nodes,
    pub(super) last_drift: Option<LastDrift>,
    /// Why it is not ready, with the likeliest root cause first.
    pub(super) causes: Vec<Cause>,
    pub(super) tree: Node,
}

/// A write of the manager that undid someone else's change.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct LastDrift {
    pub(super) time: Timestamp,
    pub(super) id: ArmId,
    pub(super) fields: Vec<String>,
}

/// An object, or an Azure resource that has none.
#[derive(Debug, PartialEq, Serialize)]
pub(super) struct Node {
    /// For an Azure resource, the last part of its type.
    pub(super) kind: String,
    pub(super) name: String,
    #[serde(flatten)]
    pub(super) health: Health,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) created: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) nodes: Option<Nodes>,
    /// The ID of its Azure resource.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) id: Option<ArmId>,
    /// The operation that Azure is running on that resource.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) operation: Option<&'static str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) children: Vec<Self>,
    /// The Kubernetes version of a pool or a machine, as far as its own object says.
    #[serde(skip)]
    version: Option<String>,
    #[serde(skip)]
    drifts: Vec<LastDrift>,
}

impl Node {
    fn new(kind: &str, name: &str, health: Health) -> Self {
        Self {
            kind: kind.to_owned(),
            name: name.to_owned(),
            health,
            created: None,
            nodes: None,
            id: None,
            operation: None,
            children: Vec::new(),
            version: None,
            drifts: Vec::new(),
        }
    }

    /// The deeper an object, the nearer it is to what runs.
    fn oldest_version(&self) -> Option<&str> {
        oldest(self.children.iter()).or(self.version.as_deref())
    }

    fn last_drift(&self) -> Option<&LastDrift> {
        let below = self.children.iter().filter_map(Self::last_drift);
        below.chain(&self.drifts).max_by_key(|it| it.time)
    }

    fn has_unread_part(&self) -> bool {
        self.health.state == State::Unknown || self.children.iter().any(Self::has_unread_part)
    }
}

fn oldest<'a>(nodes: impl Iterator<Item = &'a Node>) -> Option<&'a str> {
    nodes
        .filter_map(Node::oldest_version)
        .reduce(|a, b| if version::is_newer(a, b) { b } else { a })
}

/// Namespace, kind and name.
type Key<'a> = [&'a str; 3];

struct Item<'a> {
    object: &'a Object,
    value: Value,
}

/// All objects with their parent-child links, from which each Cluster's tree is built.
struct Forest<'a> {
    snapshot: &'a Snapshot,
    items: &'a HashMap<Key<'a>, Item<'a>>,
    children: HashMap<Key<'a>, Vec<Key<'a>>>,
    now: Timestamp,
}

/// The clusters in order, or only those of one name.
pub(super) fn clusters(snapshot: &Snapshot, name: Option<&str>, now: Timestamp) -> Vec<Cluster> {
    let items = snapshot.objects.iter().map(|object| {
        let key = [object.namespace(), object.kind.as_str(), object.name()];
        let value = object.value();
        (key, Item { object, value })
    });
    let items: HashMap<_, _> = items.collect();
    let referrers = items
        .iter()
        .flat_map(|(key, item)| item.references().map(move |to| (to, *key)));
    let referrers: HashMap<_, _> = referrers.collect();

    let mut children: HashMap<_, Vec<_>> = HashMap::new();
    let mut roots = BTreeSet::new();
    for (key, item) in items.iter().filter(|it| it.0[1] != IDENTITY) {
        let parent = referrers.get(key).copied().or_else(|| item.parent(&items));
        match parent.filter(|_| key[1] != ClusterKind::KIND) {
            Some(parent) => children.entry(parent).or_default().push(*key),
            None if key[1] != ClusterKind::KIND => continue,
            None => {}
        }
        let clusters = [Some(*key), parent].into_iter().flatten();
        let clusters = clusters.filter(|key| key[1] == ClusterKind::KIND);
        roots.extend(clusters);
    }
    let forest = Forest {
        snapshot,
        items: &items,
        children,
        now,
    };
    let is_selected = |key: &Key| {
        snapshot
            .selected
            .as_ref()
            .is_none_or(|all| all.contains(&[key[0], key[2]].map(str::to_owned)))
    };
    roots.retain(|key| name.is_none_or(|name| name == key[2]) && is_selected(key));
    roots.into_iter().map(|key| forest.cluster(key)).collect()
}

impl<'a> Item<'a> {
    /// The infrastructure and control plane objects that this Cluster API object refers to.
    fn references(&self) -> impl Iterator<Item = Key<'_>> {
        let pointers: &[&str] = match self.object.kind.as_str() {
            ClusterKind::KIND => &["/spec/infrastructureRef", "/spec/controlPlaneRef"],
            "MachinePool" => &["/spec/template/spec/infrastructureRef"],
            "Machine" => &["/spec/infrastructureRef"],
            _ => &[],
        };
        pointers.iter().filter_map(|pointer| {
            let reference = self.value.pointer(pointer)?;
            let (kind, name) = (reference["kind"].as_str()?, reference["name"].as_str()?);
            Some([self.object.namespace(), kind, name])
        })
    }

    /// Its controller, else another owner, else the Cluster that it names.
    fn parent<'b>(&'b self, items: &HashMap<Key<'b>, Item>) -> Option<Key<'b>> {
        let (object, namespace) = (self.object, self.object.namespace());
        let owners = object.controller().into_iter().chain(object.owners());
        let mut owners = owners.map(|owner| [namespace, owner.kind.as_str(), owner.name.as_str()]);
        let cluster = self.value["spec"]["clusterName"].as_str();
        let cluster = cluster.or(object.label(label::CLUSTER_NAME));
        (owners.find(|owner| items.contains_key(owner) || owner[1] == ClusterKind::KIND))
            .or(cluster.map(|name| [namespace, ClusterKind::KIND, name]))
    }
}

impl<'a> Forest<'a> {
    fn cluster(&self, key: Key<'a>) -> Cluster {
        let mut tree = self.node(key, 0, false);
        let mut causes = cause::of(&tree);
        let mut nodes = Nodes::default();
        for counted in tree.children.iter().filter_map(|child| child.nodes) {
            nodes.ready += counted.ready;
            nodes.wanted += counted.wanted;
        }
        let cluster = self.items.get(&key);
        let find = |key: [&str; 3]| {
            let items: &HashMap<[&str; 3], Item> = self.items;
            items.get(&key).map(|it| it.value.clone())
        };
        let parts = Vec::from_iter(
            cluster
                .into_iter()
                .flat_map(Item::references)
                .filter_map(find),
        );
        login::attribute(&mut causes, key[0], &parts, find);
        let control_plane = cluster.and_then(|item| self.items.get(&item.references().last()?));
        let version = control_plane.and_then(|item| {
            let version = |part| item.value[part]["version"].as_str();
            version("status").or(version("spec"))
        });
        let state = match (causes.first().map(|cause| cause.state), tree.health.state) {
            (Some(state @ (State::Stuck | State::Paused)), _) => state,
            (None, State::Ready) if tree.has_unread_part() => State::Unknown,
            (_, State::Deleting) | (None, _) => tree.health.state,
            (Some(State::Deleting), _) => State::Working,
            (Some(state), _) => state,
        };
        // Cluster API reports a cluster as available even while parts of it fail.
        if let Some(cause) = causes.first().filter(|_| tree.health.state != state) {
            tree.health = Health::new(state, &cause.reason, &format!("see {}", cause.object));
        }
        Cluster {
            namespace: key[0].to_owned(),
            name: key[2].to_owned(),
            state,
            version: version.map(str::to_owned),
            oldest_pool_version: oldest(tree.children.iter().filter(|it| rank(&it.kind) > 1))
                .map(version::prefixed),
            nodes,
            last_drift: tree.last_drift().cloned(),
            causes,
            tree,
        }
    }

    /// Builds the subtree at `key`. `deleting` says whether an ancestor is being deleted.
    fn node(&self, key: Key<'a>, depth: usize, deleting: bool) -> Node {
        let [_, kind, name] = key;
        let item = self.items.get(&key);
        let mut node = match item {
            Some(item) => self.object_node(item),
            None if self.snapshot.kinds.contains(kind) => {
                let message = "it does not exist; create it, or correct what names it";
                Node::new(kind, name, Health::new(State::Stuck, "NotFound", message))
            }
            None => {
                let health = Health::new(State::Unknown, "", "could not be read");
                Node::new(kind, name, health)
            }
        };
        let deleting = deleting || item.is_some_and(|item| item.object.is_deleting());
        let mut keys = self.children.get(&key).cloned().unwrap_or_default();
        let missing = item.into_iter().flat_map(Item::references);
        keys.extend(missing.filter(|key| !deleting && !self.items.contains_key(key)));
        keys.sort_by_key(|key| (rank(key[1]), *key));

        let keys = keys.into_iter().filter(|_| depth < MAX_DEPTH);
        let children = keys.map(|key| self.node(key, depth + 1, deleting));
        // A MachineDeployment keeps its earlier sets, empty.
        let children = children.filter(|child| {
            child.kind != "MachineSet"
                || !child.children.is_empty()
                || child.health.state != State::Ready
        });
        node.children.splice(..0, children);
        node
    }

    fn object_node(&self, Item { object, value }: &Item) -> Node {
        let health = Health::of(object, value, self.now);
        let mut node = Node::new(&object.kind, object.name(), health);
        node.created = health::created(object);
        node.nodes = Nodes::of(object, value);
        node.id = (object.annotation(aso::annotation::RESOURCE_ID)).and_then(|id| id.parse().ok());
        let versions = [
            "/status/currentOrchestratorVersion",
            "/spec/template/spec/version",
            "/spec/version",
        ];
        let has_nodes = object.kind.starts_with("Machine") || object.kind == AGENT_POOL;
        node.version = versions
            .iter()
            .find_map(|it| value.pointer(it)?.as_str())
            .filter(|_| has_nodes)
            .map(str::to_owned);
        for activity in activities(object) {
            let id = activity.id.as_ref().or(node.id.as_ref());
            node.drifts
                .extend(id.zip(activity.last_drift.clone()).and_then(|(id, drift)| {
                    let (time, id) = (drift.time.parse().ok()?, id.clone());
                    Some(LastDrift {
                        time,
                        id,
                        fields: drift.fields,
                    })
                }));
            match &activity.id {
                Some(id) => node.children.push(resource(id, &activity, value)),
                None => node.operation = activity.operation,
            }
        }
        // A machine's tags are a separate resource only in Azure's API, so hide them while they are
        // ready.
        (node.children).retain(|child| child.kind != "tags" || child.health.state != State::Ready);
        node.children.sort_by(|a, b| a.id.cmp(&b.id));
        node
    }
}

/// The node of an Azure resource that has no object. While it is not ready, its owner's conditions name
/// it.
fn resource(id: &ArmId, activity: &Activity, owner: &Value) -> Node {
    let operation = activity.operation;
    let name = id.short_name();
    let (kind, _) = name.split_once('/').unwrap_or_default();
    let prefix = format!("{name}: ");
    let conditions = Conditions::of(owner);
    let reported = conditions.iter().find_map(|found| {
        let state = match (found.severity > Some(Severity::Info), operation) {
            (true, _) => State::Stuck,
            (_, Some(_)) => State::Working,
            (_, None) => State::Waiting,
        };
        let message = found.message.strip_prefix(&prefix)?;
        Some(Health::from_condition(state, found, message))
    });
    // A condition names only the worst of its resources.
    let inferred = || match (operation, activity.is_unconfirmed) {
        (Some(_), _) => Health::new(State::Working, "", ""),
        (None, true) => Health::new(State::Waiting, "", "its last write has not succeeded"),
        (None, false) => Health::new(State::Ready, "", ""),
    };
    Node {
        operation,
        id: Some(id.clone()),
        ..Node::new(kind, id.name(), reported.unwrap_or_else(inferred))
    }
}

/// Infrastructure, control plane, then workers; Azure's kinds in the order of their creation.
fn rank(kind: &str) -> usize {
    match aso::KINDS.iter().position(|known| known.name == kind) {
        Some(position) => 3 + position,
        None if kind.ends_with("Cluster") => 0,
        None if kind.ends_with("ControlPlane") => 1,
        None => 2,
    }
}

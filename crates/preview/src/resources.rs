//! Turns ASO objects into the requests that the service operator would send.

use std::collections::hash_map::Entry as Slot;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use capz_api::Fault;
use capz_api::aso::{self, KINDS, Store, annotation};
use capz_arm_types::ArmId;
use capz_json::{group_of, text};
use capz_plan::azure::AGENT_POOLS;
use capz_plan::children::{self, Key, pool_in_creation};
use capz_plan::conditions::NotReady;
use capz_plan::graph::UNKNOWN;
use capz_plan::kinds::aso::{AsoResource, Credential, Inputs, ObjectKey, Owner};
use capz_plan::ownership::ClusterId;
use capz_plan::ownership::object::{self, AsoObject};
use capz_plan::ownership::types::{IfFound, if_found};
use serde_json::Value;

use super::findings::absence;
use super::gaps::{self, Extent, Gap};
use super::index::{Entry, Index};
use super::{Action, Findings, Planned};

/// Owners nest at most three deep in the table of kinds, so only a cycle reaches this limit.
const MAX_OWNERS: usize = 16;
pub(super) const UNKNOWN_NAME: &str = "(unknown)";

/// An ASO object, with the input object that it comes from (its source).
pub(super) struct DesiredObject<'a> {
    pub(super) source: Entry<'a>,
    pub(super) object: Value,
    pub(super) origin: Origin,
    /// Why the controllers leave it alone, if they do.
    pub(super) pause: Option<&'static str>,
    pub(super) cluster: ClusterId,
    /// The management cluster's object that `object` is an update of, in the same version.
    pub(super) stored: Option<Value>,
}

pub(super) enum Origin {
    /// At this position of its source's `spec.resources`.
    Embedded(usize),
    /// The source itself.
    Written,
    /// Stored for its source, which no longer asks for it.
    Leftover,
    /// Built by a planner. `needs` are the generated objects that must exist first.
    Generated {
        subscription: String,
        needs: Vec<Key>,
    },
}

impl<'a> DesiredObject<'a> {
    pub(super) fn new(source: Entry<'a>, mut object: Value, origin: Origin) -> Self {
        set_namespace(&mut object, source.namespace());
        Self {
            source,
            object,
            origin,
            pause: None,
            stored: None,
            cluster: ClusterId::new(source.namespace(), ""),
        }
    }

    /// Gives it the annotations that it gets from the object that generates or embeds it.
    pub(super) fn belongs_to(&mut self, cluster: &ClusterId, pause: Option<&'static str>) {
        let annotations = &self.source.object["metadata"]["annotations"];
        let object = children::with_inherited(&self.object, |key| annotations[key].as_str());
        self.object = children::as_owned_by(&object, &owner_of(self.source, cluster));
        (self.cluster, self.pause) = (cluster.clone(), pause);
    }

    pub(super) fn key(&self) -> (&'a str, ObjectKey) {
        let (kind, name) = (&self.object["kind"], &self.object["metadata"]["name"]);
        let key = ObjectKey::new(group_of(&self.object), text(kind), text(name));
        (self.source.namespace(), key)
    }

    /// Restates a fault of this object as a fault of its source.
    fn locate(&self, fault: Fault) -> Fault {
        match self.origin {
            Origin::Embedded(at) => fault.under(&format!("spec.resources[{at}]")),
            Origin::Written => fault,
            Origin::Generated { .. } | Origin::Leftover => {
                let problem = format!("its {}: {} {}", self.key().1, fault.field, fault.problem);
                Fault::new("", problem, fault.remedy)
            }
        }
    }

    /// Of several objects with one name, an embedded one wins, and a generated one loses.
    fn precedence(&self) -> u8 {
        match self.origin {
            Origin::Embedded(_) => 0,
            Origin::Written => 1,
            Origin::Generated { .. } => 2,
            Origin::Leftover => 3,
        }
    }

    pub(super) fn is_generated(&self) -> bool {
        matches!(self.origin, Origin::Generated { .. })
    }
}

pub(super) fn owner_of(source: Entry, cluster: &ClusterId) -> object::Owner {
    object::Owner {
        kind: source.kind().to_owned(),
        name: source.name().to_owned(),
        cluster: cluster.name.clone(),
    }
}

/// Makes an object as it would be stored. Where admission would generate its Azure name, it gets a
/// placeholder.
pub(super) fn admit_offline(object: &mut Value, namespace: &str) {
    capz_json::store_numbers(object);
    set_namespace(object, namespace);
    let is_aso = aso::is_aso_group(capz_json::group_of(object));
    if is_aso && aso::kind_of(object).is_ok() && aso::azure_name(object).is_none() {
        let name = unknown_name(text(&object["metadata"]["name"]));
        if let Some(Value::Object(spec)) = object.get_mut("spec") {
            spec.insert("azureName".to_owned(), name.into());
        }
    }
}

fn set_namespace(object: &mut Value, namespace: &str) {
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.insert("namespace".to_owned(), namespace.into());
    }
}

/// The name of the Secret that an ASO object signs in with.
pub(super) fn credential_name(object: &Value) -> &str {
    let named = AsoObject(object).annotation(annotation::CREDENTIAL_FROM);
    named.unwrap_or(Credential::NAMESPACE_SECRET)
}

/// A placeholder for an object's Azure name. It keeps the IDs of two such objects distinct.
fn unknown_name(object: &str) -> String {
    format!("(unknown: {object})")
}

pub(super) fn unknown_subscription(object: usize, findings: &mut Findings) -> &'static str {
    let remedy = "set AZURE_SUBSCRIPTION_ID in the environment or in an --env-file";
    let problem = "the manifests do not say which subscription it is in";
    findings.warn(object, Fault::new("", problem, remedy));
    UNKNOWN_NAME
}

/// Plans the request of each ASO object. Of several objects for one resource ID, only one is kept.
pub(super) fn plan(
    index: &Index,
    mut wanted: Vec<DesiredObject>,
    findings: &mut Findings,
) -> Vec<Planned> {
    let others = Vec::from_iter(wanted.extract_if(.., |it| aso::has_other_kind(&it.object)));
    findings.gaps.extend(other_kinds(&others));
    wanted.sort_by_key(DesiredObject::precedence);
    let mut resolver = Resolver {
        index,
        subscription: index.draft.options.subscription,
        nodes: Vec::new(),
        named: HashMap::new(),
        exported: HashSet::new(),
    };
    for wanted in wanted {
        resolver.add(wanted, findings);
    }

    let mut planned: Vec<(&Node, Planned)> = Vec::new();
    let mut by_id = HashMap::new();
    for node in &resolver.nodes {
        let resource = match resolver.plan(node, findings) {
            Ok(resource) => resource,
            Err(failure) => {
                findings.refuse(node.wanted.source.at, node.wanted.locate(failure.fault));
                continue;
            }
        };
        let first = *by_id.entry(resource.id.clone()).or_insert(planned.len());
        match planned.get_mut(first) {
            None => planned.push((node, resource)),
            Some(first) if first.1.action == Action::None => *first = (node, resource),
            Some(first)
                if resource.action != Action::None
                    && has_earlier_claim(&node.wanted, &first.0.wanted) =>
            {
                let (later, lost) = std::mem::replace(first, (node, resource));
                if if_found(&lost.id) != IfFound::Borrow {
                    findings.warn(lost.source, name_conflict(&later.wanted, &node.wanted));
                }
            }
            Some(_)
                if resource.action == Action::None
                    || node.wanted.is_generated() && if_found(&resource.id) == IfFound::Borrow => {}
            Some((first, _)) => {
                findings.warn(resource.source, name_conflict(&node.wanted, &first.wanted))
            }
        }
    }

    let mut planned: Vec<_> = planned.into_iter().map(|(_, resource)| resource).collect();
    for at in 0..planned.len() {
        if let Some(&parent) = planned[at].id.parent().and_then(|id| by_id.get(&id))
            && let Some((action, remark)) = action_after_cluster(&planned[at], &planned[parent])
        {
            planned[at].conclude(action, remark);
        }
    }
    planned
}

/// A gap for each source of objects that only an Azure Service Operator of the user's can serve.
fn other_kinds<'a>(objects: &'a [DesiredObject]) -> impl Iterator<Item = Gap> + 'a {
    objects.chunk_by(|a, b| a.source.at == b.source.at).map(|objects| {
        let names = Vec::from_iter(objects.iter().map(|it| it.key().1.to_string())).join(", ");
        let why = format!("the built-in service operator does not serve {names}; that takes an Azure Service Operator of your own");
        let input = Vec::from_iter(objects.iter().map(|it| gaps::content(Entry { at: 0, object: &it.object })));
        Gap::new(objects[0].source, "other kinds", Extent::Object, (names, input), why)
    })
}

fn has_earlier_claim(wanted: &DesiredObject, other: &DesiredObject) -> bool {
    let claim = AsoObject(&other.object).earlier_claim([AsoObject(&wanted.object)]);
    wanted.stored.is_some() && (other.stored.is_none() || claim.is_some())
}

fn name_conflict(second: &DesiredObject, first: &DesiredObject) -> Fault {
    let [_, kind, namespace, name] = first.source.key();
    let problem = format!("names a resource that {kind} {namespace}/{name} writes too");
    let remedy = "rename one, or the later one is refused with NameTaken";
    second.locate(Fault::new("metadata.name", problem, remedy))
}

/// The action for a pool that is already included in the request that creates its cluster.
fn action_after_cluster(pool: &Planned, cluster: &Planned) -> Option<(Action, &'static str)> {
    let are_new = pool.action == Action::Create && cluster.action == Action::Create;
    if !(are_new && pool.id.has_type(AGENT_POOLS)) {
        return None;
    }
    match pool_in_creation(&cluster.body, pool.id.name(), &pool.body)? {
        true => Some((Action::Update, "created with its cluster, then changed")),
        false => Some((Action::None, "created with its cluster")),
    }
}

/// A valid ASO object, with its parsed form.
struct Node<'a> {
    wanted: DesiredObject<'a>,
    resource: Arc<AsoResource>,
}

/// The valid ASO objects, indexed so that their owners and references can be resolved to resource IDs.
struct Resolver<'a, 'b> {
    index: &'b Index<'a>,
    subscription: Option<&'b str>,
    nodes: Vec<Node<'a>>,
    /// Positions in `nodes`, by namespace and key.
    named: HashMap<(&'a str, ObjectKey), usize>,
    /// The Secrets and ConfigMaps that the operator will write, by namespace and name.
    exported: HashSet<(Store, &'a str, String)>,
}

impl<'a> Resolver<'a, '_> {
    fn add(&mut self, mut wanted: DesiredObject<'a>, findings: &mut Findings) {
        let at = wanted.source.at;
        admit_offline(&mut wanted.object, wanted.source.namespace());
        let faults = match self.index.draft.is_earlier && wanted.stored.is_none() {
            true => Vec::new(),
            false => aso::validate(&wanted.object, wanted.stored.as_ref()),
        };
        if !faults.is_empty() {
            return findings.refuse_all(at, faults.into_iter().map(|fault| wanted.locate(fault)));
        }
        let resource = match AsoResource::read(wanted.object.clone()) {
            Ok(resource) => Arc::new(resource),
            Err(failure) => return findings.refuse(at, wanted.locate(failure.fault)),
        };
        match self.named.entry(wanted.key()) {
            Slot::Occupied(first) => {
                let first = &self.nodes[*first.get()].wanted;
                if !wanted.is_generated() && first.object["spec"] != wanted.object["spec"] {
                    findings.warn(at, name_conflict(&wanted, first));
                }
            }
            Slot::Vacant(slot) => {
                slot.insert(self.nodes.len());
                let namespace = wanted.source.namespace();
                for (store, name) in resource.export_names() {
                    self.exported.insert((store, namespace, name.to_owned()));
                }
                self.nodes.push(Node { wanted, resource });
            }
        }
    }

    fn lookup(&self, node: &Node<'a>, key: &ObjectKey) -> Option<&Node<'a>> {
        let key = (node.wanted.source.namespace(), key.clone());
        self.named.get(&key).map(|at| &self.nodes[*at])
    }

    fn plan(&self, node: &Node<'a>, findings: &mut Findings) -> Result<Planned, NotReady> {
        let Node { wanted, resource } = node;
        let (id, owner) = self.ids(node, 0, findings)?;
        let mut inputs = self.inputs(node, findings)?;
        if let (Owner::Object(key), Some(owner)) = (resource.owner(), owner) {
            inputs.ids.insert(key.clone(), owner);
        }
        let desired = resource.previewed(id.subscription(), &inputs)?;

        let mut planned = Planned::new(desired, wanted.source.at);
        planned.arm_type = resource.kind().arm_type.to_owned();
        planned.basis.object = Some(Arc::clone(resource));
        planned.basis.cluster.clone_from(&wanted.cluster);
        planned.basis.is_leftover = matches!(wanted.origin, Origin::Leftover);
        if let Origin::Generated { needs, .. } = &wanted.origin {
            let mut id_of = |key: &Key| {
                let kind = KINDS.iter().find(|kind| kind.name == key.kind)?;
                let key = ObjectKey::new(kind.group, kind.name, &key.name);
                Some(self.ids(self.lookup(node, &key)?, 0, findings).ok()?.0)
            };
            for needed in needs.iter().filter_map(&mut id_of) {
                if !planned.depends_on.contains(&needed) {
                    planned.depends_on.push(needed);
                }
            }
        }
        let default_policy = &self.index.default_policy(wanted.source.namespace());
        let plan = capz_plan::kinds::aso::plan(&capz_plan::kinds::aso::Input {
            object: AsoObject(&wanted.object),
            parent: None,
            default_policy,
        });
        planned.basis.claim = plan.claim;
        // A Cluster without a namespace in its manifest may be applied to any.
        if let Some(cluster) = &mut planned.basis.claim.generated_by {
            cluster.clone_from(&wanted.cluster);
        }
        // The owner lifts the first `skip` if the resource is missing or ours, which the comparison decides.
        let is_on_trial =
            children::has_initial_skip(&wanted.object) && default_policy.policy.may_write();
        if let Some(why) = wanted.pause {
            planned.freeze(why);
        } else if !plan.policy.may_write() && !is_on_trial {
            planned.freeze("only read: its reconcile policy is skip");
        }
        Ok(planned)
    }

    /// The IDs, Secrets and ConfigMaps that an object refers to. Warns of those that the input lacks.
    fn inputs(&self, node: &Node<'a>, findings: &mut Findings) -> Result<Inputs, NotReady> {
        let (at, namespace) = (node.wanted.source.at, node.wanted.source.namespace());
        let needs = node.resource.needs()?;
        let mut inputs = Inputs::default();
        let mut absent = Vec::new();
        for key in needs.references {
            match self.lookup(node, &key) {
                // A target without an ID has a fault of its own.
                Some(target) => inputs
                    .ids
                    .extend(self.ids(target, 0, findings).map(|(id, _)| (key, id))),
                None => absent.push(key.to_string()),
            }
        }
        for (store, names, found) in [
            (Store::Secret, needs.secrets, &mut inputs.secrets),
            (Store::ConfigMap, needs.config_maps, &mut inputs.config_maps),
        ] {
            for name in names {
                match self.index.data(store, namespace, &name) {
                    Some((_, data)) => drop(found.insert(name, data.clone())),
                    None if self.exported.contains(&(store, namespace, name.clone())) => {}
                    None => absent.push(format!("{store} {name}")),
                }
            }
        }
        for what in absent {
            let what = format!("has values that are {UNKNOWN}, because {what}");
            findings.warn(at, node.wanted.locate(absence("spec", &what)));
        }
        Ok(inputs)
    }

    /// The IDs of a resource and of its owner.
    fn ids(
        &self,
        node: &Node<'a>,
        depth: usize,
        findings: &mut Findings,
    ) -> Result<(ArmId, Option<ArmId>), NotReady> {
        let at = node.wanted.source.at;
        if depth > MAX_OWNERS {
            let remedy = "name the resource that it belongs to";
            return Err(Fault::new("spec.owner", "forms a cycle of owners", remedy).into());
        }
        let mut owner = match node.resource.owner() {
            Owner::Subscription => None,
            Owner::Id(id) => Some(id.clone()),
            Owner::Object(key) => match self.lookup(node, key) {
                Some(owner) => Some(self.ids(owner, depth + 1, findings)?.0),
                None => None,
            },
        };
        let of_credential = self.credential_subscription(node, findings);
        let subscription = of_credential
            .as_deref()
            .or(owner.as_ref().map(ArmId::subscription))
            .or(self.subscription)
            .unwrap_or_else(|| unknown_subscription(at, findings))
            .to_owned();
        if let Owner::Object(key) = node.resource.owner() {
            if owner.is_none() {
                let fault = absence("spec.owner", &key.to_string());
                findings.warn(at, node.wanted.locate(fault));
                owner = unknown_id(&subscription, key);
            }
            // If the owner's subscription is not known, it must be this object's.
            let [from, to] = [UNKNOWN_NAME, &subscription].map(|it| format!("/subscriptions/{it}"));
            owner = owner.and_then(|id| ArmId::parse(&id.as_str().replacen(&from, &to, 1)).ok());
        }
        Ok((node.resource.id(&subscription, owner.as_ref())?, owner))
    }

    /// The subscription of the credential that the object would use, if that is in the input.
    fn credential_subscription(&self, node: &Node, findings: &mut Findings) -> Option<String> {
        if let Origin::Generated { subscription, .. } = &node.wanted.origin {
            return Some(subscription.clone());
        }
        let named = self.subscription_in_secret(node, findings);
        let Some(id) = (node.wanted.stored.as_ref()).and_then(|it| AsoObject(it).id()) else {
            return named;
        };
        if let Some(other) = named.filter(|it| !it.eq_ignore_ascii_case(id.subscription())) {
            let (name, own) = (credential_name(&node.wanted.object), id.subscription());
            let problem = format!("is in subscription {own}, but Secret {name} is for {other}");
            let fault = Fault::new("", problem, "restore the Secret's AZURE_SUBSCRIPTION_ID");
            findings.refuse(node.wanted.source.at, node.wanted.locate(fault));
        }
        Some(id.subscription().to_owned())
    }

    fn subscription_in_secret(&self, node: &Node, findings: &mut Findings) -> Option<String> {
        let name = credential_name(&node.wanted.object);
        let namespace = node.wanted.source.namespace();
        let (at, data) = self.index.data(Store::Secret, namespace, name)?;
        let credential = Credential::scoped(data).map_err(|error| {
            let problem = format!("is used as a credential, but its {error}");
            findings.refuse(at, Fault::new("", problem, "correct that key"));
        });
        Some(credential.ok()?.subscription_id)
    }
}

/// The ID of an object that is not in the input: of its type, where we know that, but without names.
fn unknown_id(subscription: &str, key: &ObjectKey) -> Option<ArmId> {
    let name = unknown_name(&key.name);
    let group = ArmId::group(subscription, UNKNOWN_NAME).ok()?;
    let id = match aso::kind(&key.group, &key.kind) {
        Some(kind) if kind.owner == aso::Owner::Subscription => ArmId::group(subscription, &name),
        Some(kind) => match (kind.owner, kind.arm_type.rsplit_once('/')?) {
            (aso::Owner::Parent(_), (parent, segment)) => group
                .provided(parent, UNKNOWN_NAME)
                .ok()?
                .child(segment, &name),
            _ => group.provided(kind.arm_type, &name),
        },
        None => group.provided(&format!("{UNKNOWN_NAME}/{UNKNOWN_NAME}"), &name),
    };
    id.ok()
}

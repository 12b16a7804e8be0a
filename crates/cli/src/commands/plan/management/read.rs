//! Reads from a management cluster the objects that a plan depends on. It only gets and lists.

use std::collections::{BTreeSet, HashSet};

use anyhow::{anyhow, bail};
use capz_api::aso;
use capz_api::cluster_api::{self, Cluster};
use capz_api::infrastructure::{self, Kind};
use capz_json::text;
use capz_runtime::{ApiResource, chain};
use futures::{StreamExt, TryStreamExt, stream};
use kube::Client;
use kube::api::{GetParams, ListParams};
use kube::core::{DynamicObject, GroupVersionKind, Request, Resource};
use serde_json::Value;

use crate::kubeconfig::is_name;

const REQUESTS_AT_ONCE: usize = 8;
const PAGE_SIZE: u32 = 500;
/// With more namespaces than this, one list of all is tried first.
const FEW_NAMESPACES: usize = 4;
const CORE_KINDS: [&str; 6] = [
    Cluster::KIND,
    "ClusterClass",
    "Machine",
    "MachineDeployment",
    "MachinePool",
    "MachineSet",
];

/// `None` stands for all.
pub(super) type Namespaces = Option<BTreeSet<String>>;

pub(super) struct Reader {
    client: Client,
    kinds: Vec<ApiResource>,
    /// The kinds that may not be read, and that the plan can do without.
    pub(super) unread: BTreeSet<String>,
}

impl Reader {
    pub(super) async fn open(client: Client) -> anyhow::Result<Self> {
        let mut kinds = crate::discovery::kinds(&client).await?;
        kinds.retain(|it| match it.group.as_str() {
            cluster_api::GROUP => CORE_KINDS.contains(&it.kind.as_str()),
            cluster_api::BOOTSTRAP_GROUP => it.kind.ends_with("Template"),
            cluster_api::CONTROL_PLANE_GROUP => true,
            infrastructure::GROUP => {
                Kind::named(&it.kind).is_some_and(|it| it != Kind::MachinePoolMachine)
            }
            group => aso::kind(group, &it.kind).is_some(),
        });
        Ok(Self {
            client,
            kinds,
            unread: BTreeSet::new(),
        })
    }

    /// The objects of the kinds that `is_wanted`. A plan without one of our own kinds would be wrong, so
    /// only other providers' may be forbidden.
    pub(super) async fn objects(
        &mut self,
        namespaces: &Namespaces,
        is_wanted: fn(&str) -> bool,
    ) -> anyhow::Result<Vec<Value>> {
        let kinds = self.kinds.iter().filter(|it| is_wanted(&it.kind));
        let lists = stream::iter(kinds)
            .map(async |kind| (kind.clone(), self.list_in(kind, namespaces, None).await));
        let lists: Vec<_> = lists.buffered(REQUESTS_AT_ONCE).collect().await;
        let (mut objects, mut forbidden) = (Vec::new(), Vec::new());
        for (kind, list) in lists {
            let is_optional = [
                cluster_api::BOOTSTRAP_GROUP,
                cluster_api::CONTROL_PLANE_GROUP,
            ]
            .contains(&kind.group.as_str());
            match list {
                Ok(list) => objects.extend(list),
                Err(error) if !is_status(&error, 403) => return Err(failed(&kind.kind, &error)),
                Err(_) if is_optional => drop(self.unread.insert(kind.kind)),
                Err(_) => forbidden.push(format!("{}.{}", kind.plural, kind.group)),
            }
        }
        if !forbidden.is_empty() {
            let place = namespaces
                .as_ref()
                .map_or("all namespaces".to_owned(), |it| format!("{it:?}"));
            bail!(
                "you may not list {} in {place}; ask for get and list on those",
                forbidden.join(", ")
            );
        }
        Ok(objects)
    }

    /// The objects of the kinds that may use a class or an identity of another namespace. `None` if they
    /// may not be listed in all namespaces.
    pub(super) async fn users_everywhere(&self) -> anyhow::Result<Option<Vec<Value>>> {
        let users = [
            Cluster::KIND,
            Kind::Cluster.name(),
            Kind::ManagedControlPlane.name(),
        ];
        let mut objects = Vec::new();
        for kind in self
            .kinds
            .iter()
            .filter(|it| users.contains(&it.kind.as_str()))
        {
            match self.list(kind, None, None).await {
                Err(error) if is_status(&error, 403) => return Ok(None),
                list => objects.extend(list.map_err(|it| failed(&kind.kind, &it))?),
            }
        }
        Ok(Some(objects))
    }

    /// The UIDs of the Clusters that a label selector matches.
    pub(super) async fn matching(
        &self,
        namespaces: &Namespaces,
        selector: &str,
    ) -> anyhow::Result<HashSet<String>> {
        let mut uids = HashSet::new();
        for kind in self.kinds.iter().filter(|it| it.kind == Cluster::KIND) {
            let list = self.list_in(kind, namespaces, Some(selector)).await;
            let list = list.map_err(|error| anyhow!("--selector: {}", chain(&error)))?;
            uids.extend(
                list.iter()
                    .map(|it| text(&it["metadata"]["uid"]).to_owned()),
            );
        }
        Ok(uids)
    }

    /// Each of the `wanted` objects that exists and may be read, by API version, kind, namespace and name.
    pub(super) async fn named(
        &mut self,
        wanted: BTreeSet<[String; 4]>,
    ) -> anyhow::Result<Vec<Value>> {
        let possible = wanted.iter().filter(|[.., namespace, name]| {
            is_name(name) && (namespace.is_empty() || is_name(namespace))
        });
        let reads = stream::iter(possible).map(async |[api_version, kind, namespace, name]| {
            let (group, version) = capz_json::split_api_version(api_version);
            let mut resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
            if let Some(known) = self
                .kinds
                .iter()
                .find(|it| (&*it.group, &it.kind) == (group, kind))
            {
                resource.plural.clone_from(&known.plural);
            }
            let url = DynamicObject::url_path(&resource, infrastructure::non_empty(namespace));
            let request = Request::new(url).get(name, &GetParams::default())?;
            anyhow::Ok((kind, self.client.request::<Value>(request).await))
        });
        let answers: Vec<_> = reads.buffered(REQUESTS_AT_ONCE).try_collect().await?;
        let mut objects = Vec::new();
        for (kind, answer) in answers {
            match answer {
                Ok(object) => objects.push(object),
                Err(error) if is_status(&error, 404) => {}
                Err(error) if is_status(&error, 403) => drop(self.unread.insert(kind.clone())),
                Err(error) => return Err(failed(kind, &error)),
            }
        }
        Ok(objects)
    }

    async fn list_in(
        &self,
        kind: &ApiResource,
        namespaces: &Namespaces,
        selector: Option<&str>,
    ) -> kube::Result<Vec<Value>> {
        let Some(namespaces) = namespaces else {
            return self.list(kind, None, selector).await;
        };
        if namespaces.len() > FEW_NAMESPACES
            && let Ok(mut all) = self.list(kind, None, selector).await
        {
            all.retain(|it| namespaces.contains(text(&it["metadata"]["namespace"])));
            return Ok(all);
        }
        let mut objects = Vec::new();
        for namespace in namespaces.iter().filter(|it| is_name(it)) {
            objects.extend(self.list(kind, Some(namespace), selector).await?);
        }
        Ok(objects)
    }

    async fn list(
        &self,
        kind: &ApiResource,
        namespace: Option<&str>,
        selector: Option<&str>,
    ) -> kube::Result<Vec<Value>> {
        let (request, mut objects) = (
            Request::new(DynamicObject::url_path(kind, namespace)),
            Vec::new(),
        );
        let mut parameters = ListParams::default().limit(PAGE_SIZE);
        parameters.label_selector = selector.map(str::to_owned);
        loop {
            let page = request
                .list(&parameters)
                .map_err(kube::Error::BuildRequest)?;
            let mut page: Value = self.client.request(page).await?;
            if let Some(Value::Array(items)) = page.get_mut("items") {
                // These take more memory than the rest. An object that a file changes is read again, with them.
                items
                    .iter_mut()
                    .filter_map(|it| it["metadata"].as_object_mut())
                    .for_each(|it| drop(it.remove("managedFields")));
                objects.append(items);
            }
            match infrastructure::non_empty(text(&page["metadata"]["continue"])) {
                Some(token) => parameters.continue_token = Some(token.to_owned()),
                None => return Ok(objects),
            }
        }
    }
}

fn is_status(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

fn failed(kind: &str, error: &kube::Error) -> anyhow::Error {
    anyhow!(
        "could not read objects of kind {kind} from the management cluster: {}",
        chain(error)
    )
}

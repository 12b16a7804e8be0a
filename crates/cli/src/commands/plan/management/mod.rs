//! `--from-cluster`: the objects of a management cluster as they are, and as they are once the files have
//! been applied.

mod read;

use std::collections::{BTreeSet, HashMap, HashSet};

use capz_api::cluster_api::Cluster;
use capz_api::infrastructure::Kind;
use capz_json::text;
use capz_plan::ownership::ClusterId;
use capz_preview::{Selection, stored};
use serde_json::Value;

use self::read::{Namespaces, Reader};
use crate::kubeconfig;
use crate::manifests::{Document, Manifests};

/// Which part of which management cluster to plan.
#[derive(clap::Args)]
#[group(id = "management", multiple = true, requires = "from_cluster", args = ["kubeconfig", "context", "namespace", "all_namespaces", "selector"])]
#[command(next_help_heading = "With --from-cluster")]
pub(super) struct Args {
    #[command(flatten)]
    connection: kubeconfig::Args,

    /// Plan the clusters of every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    /// Plan only the Clusters with these labels, as in stage=prod,region!=us
    #[arg(short = 'l', long)]
    selector: Option<String>,
}

pub(super) struct Input {
    pub(super) before: Manifests,
    pub(super) after: Manifests,
    pub(super) selection: Selection,
    /// Whether clusters that may use the files' classes or identities could not be looked for.
    pub(super) has_unread_namespaces: bool,
    /// What could not be read.
    pub(super) warnings: Vec<String>,
}

impl Args {
    /// `files` are those of `-f`, if any. What `earlier` has and they lack is deleted.
    pub(super) async fn read(
        &self,
        mut files: Manifests,
        has_files: bool,
        earlier: Option<Manifests>,
    ) -> anyhow::Result<Input> {
        let client = self.connection.connect().await?;
        let own = client.default_namespace().to_owned();
        let mut earlier = earlier.map(|it| it.documents).unwrap_or_default();
        for document in files
            .documents
            .iter_mut()
            .chain(&mut earlier)
            .filter(|it| it.kind() != "Namespace")
        {
            if let Some(Value::Object(metadata)) = document.object.get_mut("metadata")
                && metadata
                    .get("namespace")
                    .is_none_or(|it| text(it).is_empty())
            {
                metadata.insert("namespace".to_owned(), own.as_str().into());
            }
        }
        let given = || files.documents.iter().chain(&earlier);
        let (mut reader, mut warnings) = (Reader::open(client).await?, Vec::new());
        let (namespaces, has_unread_namespaces) = match has_files {
            true => reached_by(&reader, given().collect()).await?,
            false => ((!self.all_namespaces).then(|| BTreeSet::from([own])), false),
        };
        let mut objects = reader.objects(&namespaces, |_| true).await?;
        add_dependencies(&mut reader, &mut objects, &namespaces, &files.documents).await?;
        let mut before = Vec::from_iter(objects.into_iter().map(Document::stored));
        reread(&mut reader, &mut before, &files.documents).await?;
        add_earlier_secrets(&mut reader, &mut before, &files.documents, &earlier).await?;

        let mut selection = Selection::default();
        if let Some(selector) = &self.selector {
            let matching = reader.matching(&namespaces, selector).await?;
            let is_unmatched = |it: &&Document| {
                it.kind() == Cluster::KIND
                    && !matching.contains(text(&it.object["metadata"]["uid"]))
            };
            let unmatched = before.iter().filter(is_unmatched);
            selection.unmatched = Some(
                unmatched
                    .map(|it| ClusterId::new(it.namespace(), it.name()))
                    .collect(),
            );
            // Files may be for other clusters alone, but a mistyped selector must not pass a gate.
            let is_in_use = !matching.is_empty()
                || has_files
                    && reader
                        .matching(&None, selector)
                        .await
                        .is_ok_and(|it| !it.is_empty());
            anyhow::ensure!(
                is_in_use,
                "no Cluster {} has the labels {selector:?}",
                self.place(&namespaces.clone().filter(|_| !has_files))
            );
        }
        let has_any = before
            .iter()
            .any(|it| it.kind() == Cluster::KIND || capz_api::aso::is_aso_group(it.group()));
        anyhow::ensure!(
            has_files || has_any,
            "there is no Cluster {}",
            self.place(&namespaces)
        );
        if !reader.unread.is_empty() {
            let kinds = Vec::from_iter(reader.unread).join(", ");
            warnings.push(format!("the plan lacks the objects of kind {kinds}, which you may not read; ask for that right"));
        }
        let (after, given) = applied(&before, files.documents, &earlier);
        selection.given = has_files.then_some(given);
        for metadata in before
            .iter_mut()
            .filter_map(|it| it.object["metadata"].as_object_mut())
        {
            metadata.remove("deletionTimestamp");
        }
        let [before, after] = [before, after].map(|documents| Manifests {
            documents,
            variables: files.variables.clone(),
        });
        Ok(Input {
            before,
            after,
            selection,
            has_unread_namespaces,
            warnings,
        })
    }

    fn place(&self, namespaces: &Namespaces) -> String {
        match namespaces.as_ref().and_then(BTreeSet::first) {
            Some(name) => format!("in namespace {name} (choose another with -n, or all with -A)"),
            None => "in any namespace".to_owned(),
        }
    }
}

/// Whether the clusters of other namespaces may use the objects of a kind.
fn is_shared(kind: &str) -> bool {
    kind == "ClusterClass" || kind.ends_with("Template") || kind == Kind::ClusterIdentity.name()
}

/// The namespaces of the `given` objects, and of the clusters that may use them. The flag says that
/// those could not be looked for.
async fn reached_by(reader: &Reader, given: Vec<&Document>) -> anyhow::Result<(Namespaces, bool)> {
    let namespace = |it: &&Document| {
        if it.kind() == "Namespace" {
            it.name()
        } else {
            it.namespace()
        }
        .to_owned()
    };
    let mut namespaces = BTreeSet::from_iter(given.iter().map(namespace));
    let sharing = HashSet::<_>::from_iter(
        given
            .iter()
            .filter(|it| is_shared(it.kind()))
            .map(|it| it.namespace()),
    );
    if sharing.is_empty() {
        return Ok((Some(namespaces), false));
    }
    let users = reader.users_everywhere().await?;
    let is_reached =
        |it: &&Value| stored::namespace_used(it).is_some_and(|it| sharing.contains(it));
    let reached = users.iter().flatten().filter(is_reached);
    namespaces.extend(reached.map(|it| text(&it["metadata"]["namespace"]).to_owned()));
    Ok((Some(namespaces), users.is_none()))
}

/// Adds the classes and identities of other namespaces, the Namespaces, and the Secrets and ConfigMaps
/// whose content decides a request.
async fn add_dependencies(
    reader: &mut Reader,
    objects: &mut Vec<Value>,
    namespaces: &Namespaces,
    files: &[Document],
) -> anyhow::Result<()> {
    let all = || objects.iter().chain(files.iter().map(|it| &it.object));
    let of_core =
        |kind: &str, namespace: &str, name: &str| ["v1", kind, namespace, name].map(str::to_owned);
    let data = stored::data_needed(all()).into_iter();
    let mut wanted = BTreeSet::from_iter(
        data.map(|(store, namespace, name)| of_core(&store.to_string(), &namespace, &name)),
    );
    wanted.extend(all().map(|it| of_core("Namespace", "", text(&it["metadata"]["namespace"]))));
    if let Some(listed) = namespaces {
        let others = all()
            .filter_map(stored::namespace_used)
            .filter(|it| !listed.contains(*it));
        let others = Some(others.map(str::to_owned).collect());
        objects.extend(reader.objects(&others, is_shared).await?);
    }
    objects.extend(reader.named(wanted).await?);
    Ok(())
}

/// Adds what each credential Secret of the `files` was before: as in the `earlier` files, which needs no
/// right, or else as it is stored.
async fn add_earlier_secrets(
    reader: &mut Reader,
    stored: &mut Vec<Document>,
    files: &[Document],
    earlier: &[Document],
) -> anyhow::Result<()> {
    let is_credential = |it: &&Document| {
        let mut sections = ["data", "stringData"].into_iter();
        it.kind() == "Secret" && sections.any(|key| it.object[key]["AZURE_CLIENT_ID"].is_string())
    };
    let known = HashSet::<_>::from_iter(stored.iter().map(Document::key));
    let earlier = HashMap::<_, _>::from_iter(earlier.iter().map(|it| (it.key(), it)));
    let (mut found, mut wanted) = (Vec::new(), BTreeSet::new());
    for secret in files
        .iter()
        .filter(is_credential)
        .filter(|it| !known.contains(&it.key()))
    {
        match earlier.get(&secret.key()) {
            Some(&was) => found.push(was.clone()),
            None => drop(
                wanted
                    .insert(["v1", "Secret", secret.namespace(), secret.name()].map(str::to_owned)),
            ),
        }
    }
    found.extend(
        reader
            .named(wanted)
            .await?
            .into_iter()
            .map(Document::stored),
    );
    stored.append(&mut found);
    Ok(())
}

/// Reads the objects that the `files` change again: in the files' API version, and with managed fields.
async fn reread(
    reader: &mut Reader,
    stored: &mut [Document],
    files: &[Document],
) -> anyhow::Result<()> {
    let positions = HashMap::<_, _>::from_iter(
        stored
            .iter()
            .enumerate()
            .map(|(at, it)| (it.key().map(str::to_owned), at)),
    );
    let position = |it: &Document| positions.get(&it.key().map(str::to_owned)).copied();
    let changed = files
        .iter()
        .filter(|it| position(it).is_some() && !it.group().is_empty());
    let wanted = changed.map(|it| {
        [
            text(&it.object["apiVersion"]),
            it.kind(),
            it.namespace(),
            it.name(),
        ]
        .map(str::to_owned)
    });
    for document in reader
        .named(wanted.collect())
        .await?
        .into_iter()
        .map(Document::stored)
    {
        if let Some(at) = position(&document) {
            stored[at] = document;
        }
    }
    Ok(())
}

/// The objects once the `files` are applied, and the positions of those that come from them.
fn applied(
    stored: &[Document],
    mut files: Vec<Document>,
    earlier: &[Document],
) -> (Vec<Document>, HashSet<usize>) {
    let earlier = HashMap::<_, _>::from_iter(earlier.iter().map(|it| (it.key(), &it.object)));
    let positions =
        HashMap::<_, _>::from_iter(stored.iter().enumerate().map(|(at, it)| (it.key(), at)));
    let mut replaced = HashSet::new();
    for file in &mut files {
        if let Some(&at) = positions.get(&file.key()) {
            file.object = stored::applied(
                &stored[at].object,
                &file.object,
                earlier.get(&file.key()).copied(),
            );
            replaced.insert(at);
        }
    }
    let is_deleted = |(at, it): &(usize, &Document)| {
        // A credential that is being deleted is held for as long as a cluster needs it.
        let is_held = it.group().is_empty() || it.kind() == Kind::ClusterIdentity.name();
        stored::is_deleting(&it.object) && !is_held
            || earlier.contains_key(&it.key()) && !replaced.contains(at)
    };
    let deleted = stored.iter().enumerate().filter(is_deleted).map(|it| it.0);
    let gone = stored::with_dependents(stored.iter().map(|it| &it.object), deleted);
    files.retain(|it| positions.get(&it.key()).is_none_or(|at| !gone.contains(at)));
    let given = HashSet::from_iter(0..files.len());
    let rest = stored
        .iter()
        .enumerate()
        .filter(|(at, _)| !(gone.contains(at) || replaced.contains(at)));
    files.extend(rest.map(|it| it.1.clone()));
    (files, given)
}

//! GET and list requests: renders stored resources as a client sees them.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Arm, RequestContext, Stored};
use crate::id::Id;
use crate::json::Json;
use crate::kinds::{BackRef, Child, Etag, Form, Kind, Provider};
use crate::wire::{Failure, Outcome, Reply};

const PAGE_SIZE: usize = 50;

impl Arm {
    /// The resource, or the 404 that Azure gives for it.
    pub(crate) fn find(&self, id: &Id) -> Outcome<Arc<Stored>> {
        self.store
            .get(id)
            .cloned()
            .ok_or_else(|| self.find_container(id).err().unwrap_or_else(|| missing(id)))
    }

    /// Fails unless the resource group and the parent of `id` exist. Subscriptions are not checked
    /// here.
    pub(crate) fn find_container(&self, id: &Id) -> Outcome {
        let parent = id.parent();
        let Some(group) = parent.group() else {
            return Ok(());
        };
        if self.store.get(&group).is_none() {
            return Err(missing(&group));
        }
        match crate::kinds::of(&parent) {
            // A parent of a type that is not modelled is assumed to exist.
            Some(kind) if self.store.get(&parent).is_none() => Err(match kind.provider {
                Provider::Network => missing(&parent.root()),
                _ => Failure::gateway(
                    404,
                    "ParentResourceNotFound",
                    format!("The parent resource '{parent}' was not found."),
                ),
            }),
            _ => Ok(()),
        }
    }

    pub(super) fn get(&self, ctx: &RequestContext) -> Outcome<Reply> {
        let stored = self.find(ctx.id)?;
        let etag = self.etag(&stored).filter(|_| stored.kind.etag_header);
        Ok(Reply::json(200, self.render_for(ctx, &stored)).header("etag", etag))
    }

    fn render_for(&self, ctx: &RequestContext, stored: &Stored) -> Value {
        let body = self.render(stored, &ctx.caller.api_version);
        crate::kinds::compute::expand(stored, ctx.request, body)
    }

    /// What a GET of `id` is answered with now.
    pub(crate) fn read_now(&self, id: &Id, api_version: &str) -> Outcome<Value> {
        Ok(self.render(&*self.find(id)?, api_version))
    }

    pub(super) fn list(&self, kind: &Kind, scope: &Id, ctx: &RequestContext) -> Outcome<Reply> {
        if scope.group().is_some() {
            self.find(scope)?;
        }
        let found = self.store.below(scope).filter(|stored| stored.is(kind));
        let filter = ctx.request.parameter("$filter").unwrap_or_default();
        let found = found.filter(|stored| crate::kinds::compute::passes_filter(stored, &filter));
        let found = found.map(|stored| (stored.id.key(), stored));
        Ok(self.page(ctx, found, |stored| self.render_for(ctx, stored)))
    }

    /// Returns one page of `items`, which must be sorted by key. The `nextLink` holds the last key, so
    /// that a change between two pages cannot duplicate or skip other items.
    pub(crate) fn page<'a, T>(
        &self,
        ctx: &RequestContext,
        items: impl Iterator<Item = (&'a str, T)>,
        render: impl Fn(T) -> Value,
    ) -> Reply {
        self.page_of(PAGE_SIZE, ctx, items, render)
    }

    /// Like [`page`](Self::page), for a list whose pages hold `usual_size` items.
    pub(crate) fn page_of<'a, T>(
        &self,
        usual_size: usize,
        ctx: &RequestContext,
        items: impl Iterator<Item = (&'a str, T)>,
        render: impl Fn(T) -> Value,
    ) -> Reply {
        const TOKEN: &str = "$skiptoken";
        let request = ctx.request;
        let size = self
            .settings
            .subscription(ctx.id)
            .page_size
            .unwrap_or(usual_size);
        let after = request.parameter(TOKEN).unwrap_or_default();
        let mut rest = items.skip_while(|(key, _)| *key <= after.as_str());
        let (keys, page): (Vec<_>, Vec<_>) = rest
            .by_ref()
            .take(size)
            .map(|(key, item)| (key, render(item)))
            .unzip();
        let mut body = json!({"value": page});
        if let (Some(last), Some(_)) = (keys.last(), rest.next()) {
            let others = url::form_urlencoded::parse(request.query.as_bytes())
                .filter(|(name, _)| name != TOKEN);
            let query = url::form_urlencoded::Serializer::new(String::new())
                .extend_pairs(others)
                .append_pair(TOKEN, last)
                .finish();
            body.set(
                "nextLink",
                format!("{}{}?{query}", request.origin, request.path),
            );
        }
        Reply::json(200, body)
    }

    pub(crate) fn etag(&self, stored: &Stored) -> Option<String> {
        match stored.kind.etag {
            Etag::None => None,
            Etag::SharedWithChildren => self
                .store
                .get(&stored.id.root())
                .map(|root| format!("W/\"{}\"", root.etag)),
            Etag::Aks(_) if self.settings.subscription(&stored.id).hides_aks_etags => None,
            Etag::Bare | Etag::Aks(_) => Some(stored.etag.clone()),
            Etag::Quoted | Etag::CamelCase => Some(format!("\"{}\"", stored.etag)),
        }
    }

    pub(crate) fn render(&self, stored: &Stored, api_version: &str) -> Value {
        let kind = stored.kind;
        let mut body = stored.body.clone();
        body.set("id", kind.format_id(&stored.id));
        body.set("name", stored.id.name());
        body.set("type", stored.type_name());
        if let Some(etag) = self.etag(stored) {
            body.set(kind.etag.path(), etag);
        }
        if kind.has_state {
            body.set("properties.provisioningState", stored.state.as_str());
        }
        for child in kind.children {
            self.embed(stored, child, api_version, &mut body);
        }
        self.add_back_references(stored, &mut body);
        (kind.render)(self, stored, &mut body);
        for (_, path) in kind
            .since
            .iter()
            .filter(|(version, _)| api_version < *version)
        {
            body.remove(path);
        }
        body
    }

    fn embed(&self, parent: &Stored, child: &Child, api_version: &str, body: &mut Value) {
        let embedded = |stored: &Arc<Stored>| {
            let mut whole = self.render(stored, api_version);
            match child.form {
                Form::Whole => whole,
                Form::Flat => {
                    let mut flat = whole.remove("properties").unwrap_or_default();
                    flat.set("name", stored.id.name());
                    flat
                }
                Form::Brief => {
                    json!({"name": stored.id.name(), "properties": stored.body.at("properties")})
                }
            }
        };
        let children: Vec<_> = self
            .store
            .of_kind(&parent.id, child.kind)
            .iter()
            .map(embedded)
            .collect();
        if child.form == Form::Whole || !children.is_empty() {
            body.set(child.path, children);
        }
    }

    fn add_back_references(&self, target: &Stored, body: &mut Value) {
        for (source, reference) in self.store.referrers(&target.id) {
            let link = || json!({"id": source.id.as_str()});
            match reference.back_ref {
                BackRef::None => {}
                BackRef::One(path) => body.set(path, link()),
                BackRef::Text(path) => body.set(path, source.id.as_str()),
                BackRef::List(path) => body.push(path, link()),
                BackRef::ListInCapitals(path) => {
                    body.push(
                        path,
                        json!({"id": source.id.with_names(|_, name| name.to_uppercase())}),
                    );
                }
            }
        }
    }
}

/// The 404 for a missing resource. ARM itself answers for groups and top-level resources, and the
/// resource provider answers for nested ones.
fn missing(id: &Id) -> Failure {
    let message = format!("The resource '{id}' was not found.");
    match crate::kinds::of(id).and_then(|kind| kind.not_found) {
        Some(own) => own(message),
        None if id.is_nested() => Failure::new(404, "NotFound", message),
        None => Failure::gateway(404, "ResourceNotFound", message),
    }
}

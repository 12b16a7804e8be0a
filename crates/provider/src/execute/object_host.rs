//! Runs the engine for a Kubernetes object, which holds its journals and gets its events.

use std::sync::Arc;

use capz_arm::ArmId;
use capz_runtime::{Error, Object, ReconcileContext, Topics, Writer};
use serde_json::Value;
use tokio::time::Instant;

use super::engine::{Engine, EventSink, RecordStore, Scheduler};
use crate::context::Context;

pub(crate) struct ObjectHost<'a> {
    pub(crate) ctx: &'a Context,
    pub(crate) pass: &'a ReconcileContext,
    pub(crate) writer: &'a Writer,
    /// It is replaced by each save, so that the caller goes on with the newest version.
    pub(crate) object: &'a mut Arc<Object>,
}

pub(crate) fn engine(ctx: &Context) -> Engine<'_> {
    Engine {
        locks: &ctx.locks,
        pace: &ctx.pace,
        sync_period: ctx.settings.sync_period,
        autoscaled_sync_period: ctx.settings.autoscaled_period(),
    }
}

impl RecordStore for ObjectHost<'_> {
    fn annotation(&self, key: &str) -> Option<&str> {
        self.object.annotation(key)
    }

    fn salt(&self) -> &str {
        self.object.uid()
    }

    fn has_controller(&self) -> bool {
        self.object.controller().is_some()
    }

    async fn save_if_unchanged(&mut self, patch: Option<Value>) -> Result<(), Error> {
        match patch {
            Some(patch) => *self.object = self.writer.patch(self.object, &patch).await?,
            None => self.writer.confirm(self.object).await?,
        }
        Ok(())
    }

    async fn save(&mut self, patch: Value) -> Result<(), Error> {
        *self.object = self
            .writer
            .patch_unconditionally(self.object, &patch)
            .await?;
        Ok(())
    }
}

impl EventSink for ObjectHost<'_> {
    async fn normal(&self, reason: &str, note: &str) {
        self.ctx.events.normal(self.object, reason, note).await;
    }

    async fn warning(&self, reason: &str, note: &str) {
        self.ctx.events.warning(self.object, reason, note).await;
    }

    fn corrected_drift(&self, id: &ArmId) {
        self.ctx.metrics.corrected_drift(id);
    }
}

impl Scheduler for ObjectHost<'_> {
    fn wake_at(&self, time: Instant) {
        self.pass.wake_at(time);
    }

    fn follow(&self, topics: &Topics, topic: &str) {
        self.pass.follow(topics, topic);
    }
}

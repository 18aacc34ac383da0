//! The unsettled deliveries of one channel, by tag.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Instant,
};

use super::JobId;
use crate::{consume::Received, metrics::DeliveryOutcome, transport::Settlement};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Waiting,
    /// In a half of a failed batch, which goes before those that wait.
    Split,
    Running(JobId),
    /// Its handler has returned, and may settle it later.
    Unacked,
    /// The outcome is what the confirm of its copy will make of it.
    Copying(DeliveryOutcome),
}

pub(super) struct Entry {
    pub message: Arc<Received>,
    stage: Stage,
    pub started: Option<Instant>,
    /// A settlement that waits for the end of its call.
    pub deferred: Option<Settlement>,
}

impl Entry {
    pub fn stage(&self) -> Stage {
        self.stage
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    entries: BTreeMap<u64, Entry>,
    waiting: BTreeSet<u64>,
    /// With the time at which each began.
    copying: BTreeMap<u64, Instant>,
    unacked: usize,
    pub halves: VecDeque<Vec<u64>>,
    pub last_tag: u64,
}

impl Ledger {
    pub fn add(&mut self, message: Arc<Received>) {
        let tag = message.tag;
        self.remove(tag);
        self.last_tag = self.last_tag.max(tag);
        self.waiting.insert(tag);
        let entry = Entry { message, stage: Stage::Waiting, started: None, deferred: None };
        self.entries.insert(tag, entry);
    }

    pub fn remove(&mut self, tag: u64) -> Option<Entry> {
        let entry = self.entries.remove(&tag)?;
        self.leave(tag, entry.stage);
        Some(entry)
    }

    pub fn set_stage(&mut self, tag: u64, stage: Stage, now: Instant) -> Option<&mut Entry> {
        let before = std::mem::replace(&mut self.entries.get_mut(&tag)?.stage, stage);
        self.leave(tag, before);
        match stage {
            Stage::Waiting => drop(self.waiting.insert(tag)),
            Stage::Copying(_) => drop(self.copying.insert(tag, now)),
            Stage::Unacked => self.unacked += 1,
            Stage::Split | Stage::Running(_) => {}
        }
        self.entries.get_mut(&tag)
    }

    fn leave(&mut self, tag: u64, stage: Stage) {
        match stage {
            Stage::Waiting => drop(self.waiting.remove(&tag)),
            Stage::Copying(_) => drop(self.copying.remove(&tag)),
            Stage::Unacked => self.unacked -= 1,
            Stage::Split | Stage::Running(_) => {}
        }
    }

    pub fn get(&self, tag: u64) -> Option<&Entry> {
        self.entries.get(&tag)
    }

    pub fn get_mut(&mut self, tag: u64) -> Option<&mut Entry> {
        self.entries.get_mut(&tag)
    }

    pub fn stage(&self, tag: u64) -> Option<Stage> {
        self.get(tag).map(Entry::stage)
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn messages(&self) -> impl ExactSizeIterator<Item = &Arc<Received>> {
        self.entries.values().map(|entry| &entry.message)
    }

    pub fn tags_up_to(&self, tag: u64) -> Vec<u64> {
        self.entries.range(..=tag).map(|(tag, _)| *tag).collect()
    }

    /// In delivery order.
    pub fn waiting(&self) -> impl Iterator<Item = u64> {
        self.waiting.iter().copied()
    }

    pub fn count_waiting(&self) -> usize {
        self.waiting.len()
    }

    pub fn has_work(&self) -> bool {
        !self.waiting.is_empty() || !self.halves.is_empty()
    }

    pub fn count_unacked(&self) -> usize {
        self.unacked
    }

    pub fn count_copying(&self) -> usize {
        self.copying.len()
    }

    pub fn count_copying_after(&self, tag: u64) -> usize {
        self.copying.range(tag.saturating_add(1)..).count()
    }

    pub fn bytes_copying(&self) -> usize {
        self.copying.keys().filter_map(|tag| self.get(*tag)).map(|it| it.message.body.len()).sum()
    }

    pub fn oldest_copy(&self) -> Option<Instant> {
        self.copying.values().min().copied()
    }
}

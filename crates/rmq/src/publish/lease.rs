use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use crate::{Channel, transport::State};

/// The use of one of the pool's channels.
///
/// From its first publish on, the pool may revoke it whenever nothing is unconfirmed. So a batch
/// that waits for its caller, or a task that isn't being run, keeps nobody from a channel.
#[derive(Clone)]
pub(crate) struct Lease(Arc<Terms>);

struct Terms {
    channel: Channel,
    is_revocable: AtomicBool,
    is_revoked: AtomicBool,
    is_recalled: AtomicBool,
}

impl Lease {
    pub(super) fn new(channel: Channel) -> Self {
        let (is_revocable, is_revoked, is_recalled) = Default::default();
        Self(Arc::new(Terms { channel, is_revocable, is_revoked, is_recalled }))
    }

    pub fn channel(&self) -> &Channel {
        &self.0.channel
    }

    pub(super) fn is_usable(&self) -> bool {
        self.channel().is_open() && !self.channel().is_retired() && !self.0.is_revoked.load(Relaxed)
    }

    /// Whether its holder may publish, for as long as it holds the connection's lock.
    pub(super) fn may_publish(&self, _locked: &State) -> bool {
        self.0.is_revocable.store(true, Relaxed);
        !self.0.is_revoked.load(Relaxed)
    }

    /// Asks a batch to send no more here, as a long one may never leave the channel idle.
    pub(super) fn recall(&self) {
        self.0.is_recalled.store(true, Relaxed);
    }

    pub(super) fn is_recalled(&self) -> bool {
        self.0.is_recalled.load(Relaxed)
    }

    /// Whether anyone has it besides the pool.
    pub(super) fn is_held(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// Returns the channel, unless it is needed.
    pub(super) fn revoke(&self, state: &State) -> Option<Channel> {
        let is_free = !self.is_held() || self.0.is_revocable.load(Relaxed);
        (is_free && state.is_idle(self.channel().number())).then(|| {
            self.0.is_revoked.store(true, Relaxed);
            self.channel().clone()
        })
    }
}

impl Drop for Lease {
    /// One that was only declared on has no confirm to announce that it is free.
    fn drop(&mut self) {
        if !self.0.is_revocable.swap(true, Relaxed) && self.channel().driver().is_ours() {
            self.channel().driver().shared.channel_freed.notify_waiters();
        }
    }
}

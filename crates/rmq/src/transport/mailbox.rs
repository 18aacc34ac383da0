use std::{
    collections::VecDeque,
    pin::pin,
    sync::{Arc, Mutex, MutexGuard},
};

use tokio::sync::Notify;

use crate::runtime::lock;

/// Where a connection leaves things for their owner. Its lock is the innermost of all.
pub struct Mailbox<T> {
    items: Mutex<VecDeque<T>>,
    notify: Arc<Notify>,
}

impl<T> Mailbox<T> {
    /// Each item wakes one of those who wait on `notify`.
    pub fn new(notify: Arc<Notify>) -> Arc<Self> {
        Arc::new(Self { items: Mutex::default(), notify })
    }

    pub fn push(&self, item: T) {
        self.items().push_back(item);
        self.notify.notify_one();
    }

    pub fn items(&self) -> MutexGuard<'_, VecDeque<T>> {
        lock(&self.items)
    }

    pub fn notify(&self) -> &Notify {
        &self.notify
    }
}

/// Waits for a condition, whose every change rings `notify`.
pub async fn until(notify: &Notify, mut condition: impl FnMut() -> bool) {
    loop {
        let mut rung = pin!(notify.notified());
        rung.as_mut().enable();
        if condition() {
            return;
        }
        rung.await;
    }
}

//! What handlers do while `Worker.misbehaving` in `tests/chaos/crew.py` tells them to.

use std::time::Duration;

use crate::Worker;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub fn is_told_to(worker: &Worker, misbehaviour: &str) -> bool {
    worker.orders.folder.join(format!("{}.{misbehaviour}", worker.orders.name)).exists()
}

pub async fn hang_if_told_to(worker: &Worker, ids: &[String]) {
    if is_told_to(worker, "block") {
        worker.recorder.record("hung", ids);
        // It never yields, so it can't be cancelled.
        tokio::task::block_in_place(|| std::thread::sleep(Duration::MAX));
    }
    if is_told_to(worker, "hang") {
        worker.recorder.record("hung", ids);
        let mut unfinished = RecordsInterruption { worker, ids };
        while is_told_to(worker, "hang") {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        unfinished.ids = &[];
    }
}

/// A cancelled future runs nothing but its destructors.
struct RecordsInterruption<'a> {
    worker: &'a Worker,
    ids: &'a [String],
}

impl Drop for RecordsInterruption<'_> {
    fn drop(&mut self) {
        self.worker.recorder.record("interrupted", self.ids);
    }
}

use std::sync::Arc;

use crate::{Channel, Error, transport::Driver};

/// An open connection. It closes when the last clone, and the last of its channels, is dropped.
#[derive(Clone)]
pub struct Connection(Arc<Owner>);

struct Owner(Arc<Driver>);

impl Connection {
    pub(crate) fn new(driver: Arc<Driver>) -> Self {
        Self(Arc::new(Owner(driver)))
    }

    pub(crate) fn driver(&self) -> &Arc<Driver> {
        &self.0.0
    }

    pub fn is_open(&self) -> bool {
        self.driver().is_open()
    }

    pub fn channel(&self) -> Result<Channel, Error> {
        Channel::open(self)
    }

    /// Takes at most two seconds.
    pub async fn close(&self) {
        let driver = self.driver();
        if driver.lock().map(|mut state| state.close()).is_ok() {
            driver.drive_io(driver.shared.close_reason.ended()).await;
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if let Ok(mut state) = self.0.lock() {
            state.close();
        }
    }
}

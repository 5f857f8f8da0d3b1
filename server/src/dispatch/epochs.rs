//! What is kept in memory of a stepped job: its present epoch, and where its last checkpoints are stored.

use std::collections::BTreeMap;
use std::sync::Arc;

use idlegrid_common::protocol::Lease;
use idlegrid_common::stencil::Tiling;
use idlegrid_common::{AttemptId, DeviceId};
use idlegrid_scheduler::Delivery;
use tokio::sync::OnceCell;

use super::mailboxes::Mailboxes;

pub struct Epochs {
    tiling: Tiling,
    /// The halos of the epoch that is under way, if one is.
    pub mailboxes: Option<Arc<Mailboxes>>,
    /// The accepted attempt for each position of the last checkpoints.
    pub attempts: BTreeMap<u64, AttemptId>,
    /// Whether the file of the initial tiles matches its hash. That is checked once.
    pub is_initial_file_intact: Arc<OnceCell<bool>>,
}

impl Epochs {
    pub(super) fn new(tiling: Tiling, stored: &[Delivery]) -> Self {
        let mut epochs = Self {
            tiling,
            mailboxes: None,
            attempts: BTreeMap::new(),
            is_initial_file_intact: Arc::default(),
        };
        for delivery in stored {
            epochs.on_stored(delivery);
        }
        epochs
    }

    pub(super) fn on_stored(&mut self, delivery: &Delivery) {
        self.attempts.extend(delivery.accepted.positions().map(|position| (position, delivery.id)));
    }

    /// Begins the epoch of these leases. If there are checkpoints older than the one that it starts from, forgets
    /// them, and returns the first position that is still needed.
    pub(super) fn begin(&mut self, leases: &[(DeviceId, Lease)]) -> Option<u64> {
        let epoch = self.mailboxes.insert(Arc::new(Mailboxes::new(self.tiling, leases))).epoch;
        let first_needed = self.tiling.positions(epoch.saturating_sub(1)).start;
        self.attempts.keys().next().filter(|&&first| first < first_needed)?;
        self.attempts = self.attempts.split_off(&first_needed);
        Some(first_needed)
    }

    /// Ends the present epoch, and wakes the calls that wait for its halos.
    pub(super) fn end(&mut self) {
        if let Some(mailboxes) = self.mailboxes.take() {
            mailboxes.ended.cancel();
        }
    }
}

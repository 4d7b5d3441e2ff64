//! Bounds how much of something, such as memory, the requests in flight may hold.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use abaci_events::UserId;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Caller, Refusal, RefusalKind, Result};

/// A request that has waited this long for its share is refused.
const PATIENCE: Duration = Duration::from_secs(30);

/// One user gets only a part of it, and so cannot keep the others waiting.
pub struct Budget {
    all: Arc<Semaphore>,
    per_user: usize,
    users: Mutex<BTreeMap<UserId, Arc<Semaphore>>>,
}

/// It goes back to its budget when it is dropped.
pub struct Share {
    _permits: [OwnedSemaphorePermit; 2],
}

impl Budget {
    pub fn new(total: usize, per_user: usize) -> Self {
        Self { all: Arc::new(Semaphore::new(total)), per_user, users: Mutex::default() }
    }

    /// Waits for its turn. An amount that is larger than a user's part takes all of that part.
    pub async fn take(&self, caller: &Caller, amount: usize) -> Result<Share> {
        self.take_within(PATIENCE, caller, amount).await
    }

    pub async fn take_at_once(&self, caller: &Caller, amount: usize) -> Result<Share> {
        self.take_within(Duration::ZERO, caller, amount).await
    }

    async fn take_within(&self, wait: Duration, caller: &Caller, amount: usize) -> Result<Share> {
        let own = {
            let mut users = self.users.lock().unwrap_or_else(PoisonError::into_inner);
            let new = || Arc::new(Semaphore::new(self.per_user));
            users.entry(caller.user().clone()).or_insert_with(new).clone()
        };
        let amount = u32::try_from(amount.min(self.per_user)).unwrap_or(u32::MAX);
        let permits = async {
            let own = own.acquire_many_owned(amount).await.ok()?;
            Some([own, self.all.clone().acquire_many_owned(amount).await.ok()?])
        };
        let permits = tokio::time::timeout(wait, permits).await.ok().flatten();
        permits.map(|_permits| Share { _permits }).ok_or_else(|| {
            Refusal::new(
                RefusalKind::TooFrequent,
                caller.locale.pick("too many requests are under way at once", "同时进行的请求过多"),
                caller.locale.pick(
                    "send fewer at a time, and send this one again",
                    "请减少并发请求，然后重试",
                ),
            )
        })
    }
}

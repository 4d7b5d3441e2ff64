//! Limits how much of a resource, such as memory, the requests in flight may hold.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use abaci_events::UserId;
use abaci_messages::message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Caller, Refusal, RefusalKind, Result};

/// A request is refused after waiting this long for a reservation.
const MAX_WAIT: Duration = Duration::from_secs(30);

/// A limited resource. One user can reserve only a part of it, and so cannot starve the others.
pub struct Budget {
    total: Arc<Semaphore>,
    per_user: usize,
    users: Mutex<BTreeMap<UserId, Arc<Semaphore>>>,
}

/// A reserved amount, which returns to its budget when this value is dropped.
pub struct Reservation {
    _permits: [OwnedSemaphorePermit; 2],
}

impl Budget {
    pub fn new(total: usize, per_user: usize) -> Self {
        Self { total: Arc::new(Semaphore::new(total)), per_user, users: Mutex::default() }
    }

    /// Waits until `amount` is free. An amount above the per-user limit reserves exactly that
    /// limit.
    pub async fn reserve(&self, caller: &Caller, amount: usize) -> Result<Reservation> {
        self.reserve_within(MAX_WAIT, caller, amount).await
    }

    pub async fn try_reserve(&self, caller: &Caller, amount: usize) -> Result<Reservation> {
        self.reserve_within(Duration::ZERO, caller, amount).await
    }

    async fn reserve_within(
        &self,
        wait: Duration,
        caller: &Caller,
        amount: usize,
    ) -> Result<Reservation> {
        let own = {
            let mut users = self.users.lock().unwrap_or_else(PoisonError::into_inner);
            let new = || Arc::new(Semaphore::new(self.per_user));
            users.entry(caller.user().clone()).or_insert_with(new).clone()
        };
        let amount = u32::try_from(amount.min(self.per_user)).unwrap_or(u32::MAX);
        let permits = async {
            let own = own.acquire_many_owned(amount).await.ok()?;
            Some([own, self.total.clone().acquire_many_owned(amount).await.ok()?])
        };
        let permits = tokio::time::timeout(wait, permits).await.ok().flatten();
        permits.map(|_permits| Reservation { _permits }).ok_or_else(|| {
            Refusal::new(
                RefusalKind::TooFrequent,
                message!(refusal_too_many_in_flight),
                message!(refusal_too_many_in_flight_cure),
            )
        })
    }
}

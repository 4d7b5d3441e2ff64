//! For each user, the submitted artifacts that the store still holds. The quota is checked against
//! these.

use std::collections::BTreeMap;

use abaci_events::{Artifact, Digest, Event, Goal, Record, SeriesSource, Source, UserId};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct Uploads(BTreeMap<UserId, UserUploads>);

#[derive(Default, Serialize, Deserialize)]
struct UserUploads {
    sizes: BTreeMap<Digest, u64>,
    bytes: u64,
}

impl Uploads {
    pub fn bytes(&self, user: &UserId) -> u64 {
        self.0.get(user).map_or(0, |it| it.bytes)
    }

    pub fn has(&self, user: &UserId, artifact: &Artifact) -> bool {
        self.0.get(user).is_some_and(|it| it.sizes.contains_key(&artifact.sha256))
    }

    pub fn users(&self) -> impl Iterator<Item = &UserId> {
        self.0.keys()
    }

    pub(crate) fn evolve(&mut self, record: &Record) {
        let (owner, is_persons) = (&record.envelope.owner, record.envelope.source == Source::Cli);
        match &record.event {
            Some(Event::CrashObserved { crash }) if is_persons => self.add(owner, &crash.log),
            Some(Event::TaskRequested { request }) => {
                if let Goal::Analyse { log, reproducer, .. } = &request.goal {
                    let given = [log].into_iter().chain(reproducer).chain(&request.config);
                    given.for_each(|artifact| self.add(owner, artifact));
                } else if let Some(series) = &request.options.series
                    && let SeriesSource::Mailbox { mails } = &series.source
                {
                    self.add(owner, mails);
                }
            }
            Some(Event::ArtifactsCollected { artifacts }) => {
                for own in self.0.values_mut() {
                    let sizes = artifacts.iter().filter_map(|it| own.sizes.remove(&it.sha256));
                    own.bytes = own.bytes.saturating_sub(sizes.sum());
                }
            }
            _ => {}
        }
    }

    fn add(&mut self, user: &UserId, artifact: &Artifact) {
        let own = self.0.entry(user.clone()).or_default();
        if own.sizes.insert(artifact.sha256.clone(), artifact.size).is_none() {
            own.bytes = own.bytes.saturating_add(artifact.size);
        }
    }
}

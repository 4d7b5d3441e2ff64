//! All that a server knows, folded in step.

use abaci_events::{Event, Record};

use crate::{Header, Sample, State, Timeline, outbox::Outbox};

#[non_exhaustive]
pub struct Live {
    pub state: State,
    pub timeline: Timeline,
    pub outbox: Outbox,
}

impl Live {
    pub fn new(state: State) -> Self {
        Self { state, timeline: Timeline::default(), outbox: Outbox::default() }
    }

    pub fn evolve(&mut self, record: &Record, header: Header) {
        self.state.evolve(record);
        self.outbox.evolve(&self.state, record, self.timeline.add(record, header));
        if let Some(Event::FuzzProgressed { .. } | Event::FuzzFinished { .. }) = record.event
            && let Some(task) = self.state.board().task(record.envelope.task)
        {
            let (elapsed_ms, edges, crashes) =
                (task.stats.elapsed_ms, task.stats.edges, task.stats.crashes);
            self.timeline.sample(task.id, Sample { elapsed_ms, edges, crashes });
        }
    }
}

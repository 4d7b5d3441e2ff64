//! TriageActor's jobs: read a report, and reproduce its crash.

use abaci_events::job::{ReportRead, Work};
use abaci_rules::triage::Triage;

use crate::{
    convert,
    reproduce::reproduce,
    runtime::{Effect, Role, Runtime, effect},
};

pub(crate) type TriageActor = Runtime<Triage>;

impl Role for Triage {
    fn prepare(&self, work: Work) -> Option<Effect> {
        match work {
            Work::ReadReport(work) => effect(move |job| {
                let report = abaci_report::parse(&job.get(&work.log)?);
                Ok(ReportRead { report: report.map(convert::report) })
            }),
            Work::Reproduce(work) => effect(move |job| reproduce(job, &work)),
            _ => None,
        }
    }
}

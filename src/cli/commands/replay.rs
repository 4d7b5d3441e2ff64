//! `abaci replay`

use std::{
    ops::ControlFlow,
    path::{Path, PathBuf},
};

use abaci_events::{Event, Record};
use abaci_replay::{Bug, State, Task, history};
use chrono::{DateTime, NaiveDate, NaiveDateTime, Utc};
use futures::TryStreamExt;
use serde::Serialize;

use crate::{
    cli::{connection::Connection, home::Home},
    error::{Error, Result},
    input, output, render,
};

#[derive(clap::Args)]
pub struct Replay {
    /// Read the output of `abaci export` or `abaci events` instead of a server; - for standard input
    #[arg(long)]
    file: Option<PathBuf>,
    /// Stop after the event with this sequence number, or at this time
    #[arg(long, value_name = "SEQ|TIME", value_parser = until)]
    until: Option<Until>,
    /// Stop before the first event that is later: 2026-03-01T12:00:00Z; UTC unless it says
    #[arg(long, value_name = "TIME", value_parser = moment, conflicts_with = "until")]
    at: Option<Until>,
}

#[derive(Clone, Copy)]
enum Until {
    Sequence(u64),
    Time(DateTime<Utc>),
}

fn until(typed: &str) -> std::result::Result<Until, &'static str> {
    typed.trim().parse().map(Until::Sequence).or_else(|_| moment(typed))
}

/// Parses a sequence or a time. A date with no time means the end of that day.
fn moment(typed: &str) -> std::result::Result<Until, &'static str> {
    let typed = typed.trim().replacen(' ', "T", 1);
    let plain = || NaiveDateTime::parse_from_str(&typed, "%FT%R").or_else(|_| typed.parse()).ok();
    let day = || typed.parse::<NaiveDate>().ok()?.and_hms_milli_opt(23, 59, 59, 999);
    let time = typed.parse().ok().or_else(|| Some(plain().or_else(day)?.and_utc()));
    time.map(Until::Time).ok_or("write a time as 2026-03-01T12:00:00Z, or a day as 2026-03-01")
}

impl Until {
    fn is_before(self, record: &Record) -> bool {
        match self {
            Self::Sequence(last) => record.sequence.0 > last,
            Self::Time(last) => record.envelope.time > last,
        }
    }
}

#[derive(Serialize)]
struct Replayed {
    sequence: u64,
    tasks: Vec<Task>,
    bugs: Vec<Bug>,
}

impl Replayed {
    fn of(state: &State) -> Self {
        Self { sequence: state.position().0, tasks: state.tasks(), bugs: state.bugs() }
    }
}

impl Replay {
    pub async fn run(self, home: &Home) -> Result<()> {
        let last = self.until.or(self.at).unwrap_or(Until::Sequence(u64::MAX));
        let replayed = match &self.file {
            Some(file) => Replayed::of(&fold(file, last, State::new(home.results()))?),
            None => {
                let connection = home.connect().await?;
                let replayed =
                    Replayed::of(&read(&connection, last, State::new(home.results())).await?);
                let of_tasks = replayed.tasks.iter().flat_map(Task::files);
                connection.save(of_tasks.chain(replayed.bugs.iter().flat_map(Bug::files))).await?;
                replayed
            }
        };
        home.format.print(&replayed, || {
            let (tasks, bugs) =
                (render::task_list(&replayed.tasks), render::bug_list(&replayed.bugs));
            format!("After event {}:\n\n{tasks}\n\n{bugs}", replayed.sequence)
        })
    }
}

/// Folds the log from its first event, and uses no snapshot.
async fn read(connection: &Connection, last: Until, mut state: State) -> Result<State> {
    let mut entries = abaci_log::decoded(connection.log.read().await?);
    while let Some((entry, record)) = entries.try_next().await? {
        match record {
            Ok(record) if last.is_before(&record) => break,
            Ok(record) => state.evolve(&record),
            Err(why) => output::skipped(&entry, &why),
        }
    }
    Ok(state)
}

fn fold(file: &Path, last: Until, mut state: State) -> Result<State> {
    let mut is_empty = true;
    let ended = input::open(file).and_then(|opened| {
        history::read(opened, |line| {
            is_empty = false;
            let bad = |why: &dyn std::fmt::Display| {
                ControlFlow::Break(Some(format!(
                    "line {} of {} cannot be replayed: {why}",
                    line.number,
                    file.display()
                )))
            };
            let record = match &line.record {
                Ok(Record {
                    event: Some(Event::ExportSealed { .. } | Event::ExportUnreadable { .. }),
                    ..
                }) => return ControlFlow::Continue(()),
                Ok(record) if last.is_before(record) => return ControlFlow::Break(None),
                Ok(record) => record,
                Err(why) => return bad(why),
            };
            let head = state.shared_state().head(&record.envelope.subject).map(|head| &head.digest);
            if record.sequence <= state.position() || record.envelope.previous.as_ref() != head {
                return bad(&"it is out of order, or an event before it is missing");
            }
            state.evolve(record);
            ControlFlow::Continue(())
        })
    });
    match ended.map_err(input::unreadable(file))?.flatten() {
        Some(cause) => Err(Error::failed(
            cause,
            "use the output of `abaci export` or `abaci events`, unchanged",
        )),
        None if is_empty => Err(Error::failed(
            format!("{} is empty", file.display()),
            "write it with `abaci export`, on a home that has tasks",
        )),
        None => Ok(state),
    }
}

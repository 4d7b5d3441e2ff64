//! `abaci replay`

use std::path::{Path, PathBuf};

use abaci_events::Record;
use abaci_replay::{Bug, State, Task};
use serde::Serialize;

use crate::{
    error::{Error, Result},
    home::Home,
    input, render,
};

const LARGEST_FILE: u64 = 1 << 30;

#[derive(clap::Args)]
pub struct Replay {
    /// Read the output of `abaci events` instead of a server; - for standard input
    #[arg(long)]
    file: Option<PathBuf>,
    /// Stop after the event with this sequence number
    #[arg(long, value_name = "SEQ")]
    until: Option<u64>,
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
        let last = self.until.unwrap_or(u64::MAX);
        let replayed = match &self.file {
            Some(file) => Replayed::of(&fold(file, last, State::new(home.results()))?),
            None => {
                let connection = home.connect().await?;
                let replayed = Replayed::of(&connection.state_until(last).await?);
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

fn fold(file: &Path, last: u64, mut state: State) -> Result<State> {
    let text = input::text(file, LARGEST_FILE)?;
    if text.trim_ascii().is_empty() {
        let cause = format!("{} is empty", file.display());
        return Err(Error::failed(cause, "write it with `abaci events`, on a home that has tasks"));
    }
    let lines = (1..).zip(text.split(|byte| *byte == b'\n'));
    for (number, line) in lines.filter(|(_, line)| !line.trim_ascii().is_empty()) {
        let bad = |why: &dyn std::fmt::Display| {
            let cause = format!("line {number} of {} cannot be replayed: {why}", file.display());
            Error::failed(cause, "use the output of `abaci events`, unchanged")
        };
        let record = Record::from_line(&String::from_utf8_lossy(line)).map_err(|why| bad(&why))?;
        let head = state.board().head(&record.envelope.subject).map(|head| &head.digest);
        if record.sequence > abaci_events::Sequence(last) {
            break;
        } else if record.sequence <= state.position() || record.envelope.previous.as_ref() != head {
            return Err(bad(&"it is out of order, or an event before it is missing"));
        }
        state.evolve(&record);
    }
    Ok(state)
}

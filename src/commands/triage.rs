//! `abaci triage`

use std::path::PathBuf;

use serde::Serialize;

use crate::{error::Result, home::Home, input};

#[derive(clap::Args)]
pub struct Triage {
    /// Console logs; - for standard input
    #[arg(required = true, value_name = "LOG")]
    logs: Vec<PathBuf>,
}

#[derive(Serialize)]
struct Triaged<'a> {
    file: String,
    title: Option<&'a str>,
    kind: Option<&'a str>,
    frames: &'a [String],
    corrupted: bool,
}

impl Triage {
    /// A log that cannot be read fails the command, after the others have been read.
    pub fn run(self, home: &Home) -> Result<()> {
        let mut outcome = Ok(());
        for path in &self.logs {
            let report = match input::open(path).and_then(abaci_report::read) {
                Ok(report) => report,
                Err(error) => {
                    if let Err(earlier) =
                        std::mem::replace(&mut outcome, Err(input::unreadable(path)(error)))
                    {
                        earlier.report();
                    }
                    continue;
                }
            };
            let triaged = Triaged {
                file: path.display().to_string(),
                title: report.as_ref().map(|it| it.title.as_str()),
                kind: report.as_ref().map(|it| it.kind.as_str()),
                frames: report.as_ref().map_or(&[], |it| &it.frames),
                corrupted: report.as_ref().is_some_and(|it| it.corrupted),
            };
            home.format.print(&triaged, || {
                let note = if triaged.corrupted { " (the report is cut off)" } else { "" };
                format!("{}: {}{note}", triaged.file, triaged.title.unwrap_or("no crash"))
            })?;
        }
        outcome
    }
}

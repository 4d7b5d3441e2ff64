//! A long history: tasks that fuzz for ten minutes, of which every fourth meets a new defect and takes it to its fix.

use std::io::{BufWriter, Write};

use abaci_events::{EngineChoice, Report};
use abaci_replay::history::Exporter;
use abaci_simulator::{Planted, Rehearsal, TIP, World, report, request};

use crate::{Result, world};

/// As the built-in engine does.
const PROGRESS_MS: u64 = 3000;

pub fn print(events: u64) -> Result {
    let (mut rehearsal, mut exporter) = (Rehearsal::new(1), Exporter::default());
    let mut out = BufWriter::new(std::io::stdout());
    for task in 0.. {
        if rehearsal.all_rules.board().position.0 >= events {
            break;
        }
        let frames =
            Vec::from_iter(["get", "find", "ioctl"].map(|it| format!("driver{task}_{it}")));
        let report = Report {
            title: format!("KASAN: use-after-free Read in {}", frames[0]),
            frames,
            ..report()
        };
        let crashes = vec![Planted { report, is_fixable: true }];
        rehearsal.ask(request(if task % 4 == 0 { TIP } else { 30 }));
        rehearsal.finish(&World {
            crashes,
            repo: Some(format!("repo{task}")),
            fuzzing_secs: Some(600),
            progress_ms: Some(PROGRESS_MS),
            engine: Some(EngineChoice::Builtin),
            ..world()
        });
        for (record, sealed) in rehearsal.written.drain(..) {
            let lines = exporter.lines(
                record.sequence,
                sealed.subject.as_str(),
                &sealed.json,
                Some(&record),
            )?;
            writeln!(out, "{}", lines.join("\n"))?;
        }
    }
    writeln!(out, "{}", exporter.seal()?.0)?;
    Ok(out.flush()?)
}

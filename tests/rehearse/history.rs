//! The `history` command: prints a long simulated event log. Each task fuzzes for ten minutes, and
//! every fourth task finds a new bug and follows it through to a fix.

use std::io::{BufWriter, Write};

use abaci_events::{EngineChoice, Report};
use abaci_replay::history::Exporter;
use abaci_simulator::{FakeCrash, FakeKernel, Simulator, TIP, report, request};

use crate::{Result, fake_kernel};

/// The interval between progress events, which matches the built-in fuzzer's.
const PROGRESS_MS: u64 = 3000;

pub fn print(events: u64) -> Result {
    let (mut simulator, mut exporter) = (Simulator::new(1), Exporter::default());
    let mut out = BufWriter::new(std::io::stdout());
    for task in 0.. {
        if simulator.all_rules.shared_state().position.0 >= events {
            break;
        }
        let frames =
            Vec::from_iter(["get", "find", "ioctl"].map(|it| format!("driver{task}_{it}")));
        let report = Report {
            title: format!("KASAN: use-after-free Read in {}", frames[0]),
            frames,
            ..report()
        };
        let crashes = vec![FakeCrash { report, is_fixable: true }];
        simulator.ask(request(if task % 4 == 0 { TIP } else { 30 }));
        simulator.finish(&FakeKernel {
            crashes,
            repo: Some(format!("repo{task}")),
            fuzzing_secs: Some(600),
            progress_ms: Some(PROGRESS_MS),
            engine: Some(EngineChoice::Builtin),
            ..fake_kernel()
        });
        for (record, sealed) in simulator.written.drain(..) {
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

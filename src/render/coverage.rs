//! Formats coverage for the terminal, with what was not reached first.

use abaci_fuzzer::LineState;

use crate::service::{CoverageReport, CoveredLine, CoveredSource, least_reached_first};

pub fn coverage(report: &CoverageReport, with_functions: bool) -> String {
    if let Some(sources) = &report.sources {
        let text = Vec::from_iter(sources.iter().map(source)).join("\n\n");
        return if text.is_empty() { "The task changes no C file.".into() } else { text };
    }
    let row = |covered: u32, blocks: u32, name: &str| {
        let percent = 100 * u64::from(covered) / u64::from(blocks.max(1));
        format!("{covered:>7} {blocks:>7} {percent:>4}%  {name}")
    };
    let mut lines = vec![format!("{:>7} {:>7}", "COVERED", "BLOCKS")];
    for file in least_reached_first(&report.files) {
        lines.push(row(file.covered, file.blocks, &file.name));
        let functions = least_reached_first(&file.functions).into_iter().filter(|_| with_functions);
        lines.extend(functions.map(|it| row(it.covered, it.blocks, &format!("  {}", it.name))));
    }
    lines.push(row(report.covered, report.blocks, "in all"));
    lines.join("\n")
}

fn source(CoveredSource { file, lines }: &CoveredSource) -> String {
    let line = |CoveredLine { number, text, state, is_changed, .. }: &CoveredLine| {
        let state = match state {
            Some(LineState::Ran) => "ran",
            Some(LineState::NotRun) => "NOT RUN",
            Some(LineState::Unmeasured) => "unknown",
            None => "",
        };
        format!("\n{number:>6} {state:<7} {}{text}", if *is_changed { '+' } else { ' ' })
    };
    file.clone() + &String::from_iter(lines.iter().map(line))
}

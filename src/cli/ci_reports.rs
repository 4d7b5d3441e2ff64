//! Gives the verdict on a series to a CI system: as an exit code, as JUnit and as SARIF.

use std::path::PathBuf;

use abaci_events::{NewDefect, SeriesResult, SeriesVerdict};
use abaci_messages::{Text, message};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};
use serde_json::{Value, json};

use crate::{
    error::{Error, Result},
    output::sentence,
};

const NEW_DEFECTS: u8 = 3;
const NOT_TESTABLE: u8 = 4;
const NOT_IN_PATH: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'_').remove(b'-');

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Testing a patch series")]
pub struct CiFlags {
    /// Exit with 0 if the series is clean, 3 if it has new defects, and 4 if it is not testable
    #[arg(long)]
    exit_code: bool,
    /// Write the verdict to this file as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Write the verdict to this file as SARIF 2.1.0
    #[arg(long, value_name = "FILE")]
    sarif: Option<PathBuf>,
}

impl CiFlags {
    /// Empties the reports of an earlier run, so that they cannot be taken for this one's.
    pub fn clear_reports(&self) -> Result<()> {
        [&self.junit, &self.sarif].into_iter().try_for_each(|it| write(it, String::new))
    }

    pub fn check(&self, has_series: bool) -> Result<()> {
        if !has_series && (self.exit_code || self.junit.is_some() || self.sarif.is_some()) {
            let cause =
                "--exit-code, --junit and --sarif give the verdict on a series, and there is none";
            return Err(Error::usage(cause, "name one with --series or --uncommitted"));
        }
        Ok(())
    }

    /// `ending` is how the command would end without these flags.
    pub fn finish(&self, verdict: Option<&SeriesVerdict>, ending: Result<()>) -> Result<()> {
        let Some(verdict) = verdict else { return ending };
        write(&self.junit, || junit(verdict))?;
        write(&self.sarif, || sarif(verdict))?;
        match verdict.result {
            SeriesResult::NewDefects if self.exit_code => Err(Error::Verdict(NEW_DEFECTS)),
            SeriesResult::NotTestable if self.exit_code => Err(Error::Verdict(NOT_TESTABLE)),
            _ => ending,
        }
    }
}

fn write(path: &Option<PathBuf>, text: impl FnOnce() -> String) -> Result<()> {
    let Some(path) = path else { return Ok(()) };
    Ok(std::fs::write(path, text()).map_err(abaci_process::Error::file(path))?)
}

fn evidence(verdict: &SeriesVerdict) -> String {
    Vec::from_iter(verdict.details().iter().map(sentence)).join("\n")
}

/// One test for the series as a whole, and a failed one for each new defect.
fn junit(verdict: &SeriesVerdict) -> String {
    let failed = |kind, message: String, description: String| {
        let mut status = TestCaseStatus::non_success(kind);
        status.set_message(message).set_description(description);
        status
    };
    let (summary, evidence) = (sentence(&verdict.text()), evidence(verdict));
    let status = match verdict.result {
        SeriesResult::Clean => TestCaseStatus::success(),
        SeriesResult::NewDefects => {
            failed(NonSuccessKind::Failure, summary.clone(), evidence.clone())
        }
        SeriesResult::NotTestable => {
            failed(NonSuccessKind::Error, summary.clone(), evidence.clone())
        }
    };
    let mut cases = vec![TestCase::new("the series", status)];
    cases[0].set_system_out(format!("{summary}\n{evidence}"));
    cases.extend(verdict.defects.iter().map(|defect| {
        let more = format!("abaci show {}", defect.bug);
        TestCase::new(
            &defect.title,
            failed(NonSuccessKind::Failure, sentence(&defect.text()), more),
        )
    }));
    cases.iter_mut().for_each(|case| _ = case.set_classname("abaci"));
    let (mut report, mut suite) = (Report::new("abaci"), TestSuite::new("patch series"));
    suite.add_test_cases(cases);
    report.add_test_suite(suite);
    report.to_string().expect("writing to a string cannot fail")
}

/// SARIF takes `[text](target)` in a message for a link, so the brackets of a subject are escaped.
fn sarif_message(text: &Text) -> Value {
    json!({"text": sentence(text).replace('\\', r"\\").replace('[', r"\[").replace(']', r"\]")})
}

fn sarif(verdict: &SeriesVerdict) -> String {
    let location = |file: &str, first: u32, last: u32| {
        let region = json!({"startLine": first.max(1), "endLine": last.max(1)});
        let uri = utf8_percent_encode(file, NOT_IN_PATH).to_string();
        json!([{"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}])
    };
    let defect = |it: &NewDefect| {
        // GitHub shows no result that lacks a place.
        let (file, line) = it.place.as_ref().map_or(("Makefile", 1), |it| (&it.file, it.line));
        json!({
            "ruleId": "new-defect",
            "level": "error",
            "message": sarif_message(&it.text()),
            "locations": location(file, line, line),
            "partialFingerprints": {"abaciBug/v1": it.bug},
        })
    };
    let missed = verdict.coverage.iter().flat_map(|it| &it.missed).map(|it| {
        json!({
            "ruleId": "not-run",
            "level": "note",
            "message": sarif_message(&message!(series_missed, lines = it)),
            "locations": location(&it.file, it.first, it.last),
        })
    });
    let is_tested = verdict.result != SeriesResult::NotTestable;
    let run = json!({
        "tool": {"driver": {
            "name": "ABACI",
            "version": env!("CARGO_PKG_VERSION"),
            "rules": [
                {"id": "new-defect", "shortDescription": {"text": "The series brings a crash that its base lacks"}},
                {"id": "not-run", "shortDescription": {"text": "Changed lines were not seen to run"}},
            ],
        }},
        "invocations": [{
            "executionSuccessful": is_tested,
            "toolExecutionNotifications": [{
                "level": if is_tested { "note" } else { "error" },
                "message": sarif_message(&verdict.text()),
            }],
        }],
        "results": Vec::from_iter(verdict.defects.iter().map(defect).chain(missed)),
    });
    let schema = "https://json.schemastore.org/sarif-2.1.0.json";
    format!("{:#}\n", json!({"$schema": schema, "version": "2.1.0", "runs": [run]}))
}

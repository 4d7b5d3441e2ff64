//! The guest's file system: an initramfs with the executor, and perhaps a reproducer.

use std::{fs, io::Cursor, process::Command};

use abaci_tree::{
    Error, Result,
    process::{Cancel, run},
};

use crate::{DATA, DATA_SIZE, SLOTS};

/// How often a timer ends a blocking call, in microseconds.
pub(crate) const INTERRUPT_US: u32 = 20_000;

/// Why some C gives no program.
#[derive(Debug)]
pub struct DoesNotCompile(pub String);

pub fn initramfs(cancel: &Cancel) -> Result<Vec<u8>> {
    let options = [
        "-O2".to_owned(),
        format!("-DDATA={DATA}UL"),
        format!("-DDATA_SIZE={DATA_SIZE}"),
        format!("-DSLOTS={SLOTS}"),
        format!("-DINTERRUPT_US={INTERRUPT_US}"),
    ];
    let executor = compile(include_bytes!("executor.c"), &options, cancel)?.map_err(|error| {
        let cause = format!("the guest's executor does not compile: {}", error.0);
        Error::new(cause, "install the static C library; on Debian: apt-get install libc6-dev")
    })?;
    archive("init", executor)
}

/// `initramfs` with `source` compiled as `/reproducer`. It is never run on the host.
pub fn with_reproducer(
    initramfs: &[u8],
    source: &[u8],
    cancel: &Cancel,
) -> Result<std::result::Result<Vec<u8>, DoesNotCompile>> {
    Ok(match compile(source, &["-w".into(), "-pthread".into()], cancel)? {
        // The kernel unpacks archives that follow one another.
        Ok(program) => Ok([initramfs, &archive("reproducer", program)?].concat()),
        Err(error) => Err(error),
    })
}

fn compile(
    source: &[u8],
    options: &[String],
    cancel: &Cancel,
) -> Result<std::result::Result<Vec<u8>, DoesNotCompile>> {
    let directory = tempfile::tempdir().map_err(Error::file(&std::env::temp_dir()))?;
    let program = directory.path().join("program");
    let mut gcc = Command::new("gcc");
    gcc.current_dir(&directory)
        .args(["-static", "-s", "-xc", "-", "-o"])
        .arg(&program)
        .args(options);
    let output = run(&mut gcc, source, cancel)?;
    if !output.status.success() {
        return Ok(Err(DoesNotCompile(output.complaint().replace("<stdin>:", "line "))));
    }
    fs::read(&program).map(Ok).map_err(Error::file(&program))
}

fn archive(name: &str, program: Vec<u8>) -> Result<Vec<u8>> {
    let file = (cpio::NewcBuilder::new(name).mode(0o100755), Cursor::new(program));
    cpio::write_cpio([file].into_iter(), Vec::new()).map_err(Error::file(name.as_ref()))
}

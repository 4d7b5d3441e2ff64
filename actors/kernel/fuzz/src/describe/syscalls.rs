//! System calls that are not on one of the target's files.

use super::{
    files::{File, handed_out},
    source::{Definition, SYSCALL_PREFIX, Variable},
    types::{Shape, Writer},
    usage::Outputs,
};

const DEPTH: usize = 4;

pub(super) fn describe(files: &[File<'_>], writer: &mut Writer<'_>) {
    for function in writer.source.definitions() {
        let Some(name) = function.name.strip_prefix(SYSCALL_PREFIX) else { continue };
        let code = writer.source.reach(function.whole(), DEPTH);
        writer.outputs = Outputs::of(&code);
        let parameter = |it: &Variable| format!("{} {}", it.name, type_of(function, it, writer));
        let parameters: Vec<String> = function.parameters.iter().map(parameter).collect();
        let takes_file = parameters.iter().any(|parameter| parameter.ends_with(" fd"));
        let result = if takes_file { None } else { handed_out(files, &code, writer) };
        let rest = format!("({}) {}", parameters.join(", "), result.unwrap_or_default());
        writer.call(function.unit, name, "", rest.trim_end().into());
    }
}

/// A short sleep, for a target that leaves work to a timer or a worker.
pub(super) fn describe_pause(writer: &mut Writer<'_>) {
    let defers =
        ["mod_timer", "add_timer", "hrtimer_start", "schedule_work", "queue_work", "delayed_work"];
    let mut functions = writer.source.definitions();
    let deferring = functions.find(|it| {
        it.code.calls.iter().any(|call| defers.iter().any(|name| call.callee.contains(name)))
    });
    if let Some(function) = deferring {
        let time = [("seconds", "const[0, int64]"), ("nanoseconds", "const[1000000, int64]")];
        let time =
            writer.record("pause", Shape::Struct, &time.map(|(name, ty)| (name.into(), ty.into())));
        writer.call(
            function.unit,
            "nanosleep",
            "",
            format!("(time ptr[in, {time}], left const[0])"),
        );
    }
}

fn type_of(function: &Definition, parameter: &Variable, writer: &mut Writer<'_>) -> String {
    let name = parameter.name.as_str();
    if !parameter.is_pointer {
        let is_file = name.ends_with("fd") || name.starts_with("fd");
        return if is_file {
            "fd".into()
        } else {
            writer.flags(name, "intptr").unwrap_or("intptr".into())
        };
    }
    if parameter.ty == "char" && (name.contains("path") || name.ends_with("name")) {
        return "ptr[in, filename]".into();
    }
    match writer.compiler.ty(function.unit, &parameter.ty) {
        Some(ty) => format!("ptr[inout, {}]", writer.pointee(&ty, name)),
        None => "buffer[inout]".into(),
    }
}

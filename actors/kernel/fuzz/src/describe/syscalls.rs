//! The system calls that the target defines.

use super::{
    files::{File, handed_out},
    source::{Definition, SYSCALL_PREFIX, Variable},
    types::Writer,
};

const DEPTH: usize = 4;

pub(super) fn describe(files: &[File<'_>], writer: &mut Writer<'_>) {
    for function in writer.source.definitions() {
        let Some(name) = function.name.strip_prefix(SYSCALL_PREFIX) else { continue };
        let parameter = |it: &Variable| format!("{} {}", it.name, type_of(function, it, writer));
        let parameters: Vec<String> = function.parameters.iter().map(parameter).collect();
        let code = writer.source.reach(function.whole(), DEPTH);
        let takes_file = parameters.iter().any(|parameter| parameter.ends_with(" fd"));
        let result = if takes_file { None } else { handed_out(files, &code, writer) };
        let rest = format!("({}) {}", parameters.join(", "), result.unwrap_or_default());
        writer.call(function.unit, name, "", rest.trim_end().into());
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

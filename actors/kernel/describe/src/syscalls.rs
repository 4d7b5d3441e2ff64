//! Describes the system calls that the target defines with `SYSCALL_DEFINE`.

use std::sync::LazyLock;

use regex::Regex;

use super::{
    files::{File, installed_file},
    flow::{CommandFilter, Flow},
    parameters::{Kind, format_parameters},
    regex,
    source::{Definition, SYSCALL_PREFIX, Scoped},
    types::{Writer, field_name},
    usage::Outputs,
};

const SEARCH_DEPTH: usize = 4;
/// A parameter needs this many `case` labels to count as a command rather than an option.
const MIN_COMMANDS: usize = 4;

/// Matches the names of calls and commands that return the id of an object.
static RETURNS_ID: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"(?i)get$|_id$|create|^add_|^request_|(?:^|_)(?:new|join|alloc)(?:_|$)")
});

pub(super) fn describe<'a>(files: &[File<'a>], writer: &mut Writer<'a>) {
    let source = writer.source;
    let calls =
        || source.definitions().filter_map(|it| Some((it.name.strip_prefix(SYSCALL_PREFIX)?, it)));
    for (_, function) in calls() {
        let integers =
            function.parameters.iter().filter(|it| it.pointers == 0 && it.ty.ends_with("_t"));
        let handles = integers.filter(|it| Flow::of(source, function, it, None).is_handle());
        writer.handle_types.extend(handles.map(|parameter| parameter.ty.clone()));
    }
    describe_fcntl(files, writer);
    for (name, function) in calls() {
        let flows = function.parameters.iter().map(|it| Flow::of(source, function, it, None));
        let commands = flows.enumerate().filter(|(_, it)| it.labels().len() >= MIN_COMMANDS);
        let command = commands.max_by_key(|(_, flow)| flow.labels().len());
        variant(name, function, None, files, writer);
        for (at, command) in command.iter() {
            for (owner, label) in command.labels() {
                if let Some(constant) = writer.constant(owner.unit, label) {
                    variant(
                        name,
                        function,
                        Some((*at, constant, CommandFilter { command, label })),
                        files,
                        writer,
                    );
                }
            }
        }
    }
}

/// Describes the commands of each function, such as `pipe_fcntl`, that serves `fcntl` for the
/// anonymous file of its C file.
fn describe_fcntl(files: &[File<'_>], writer: &mut Writer<'_>) {
    let source = writer.source;
    for handler in source.definitions().filter(|it| it.name.ends_with("_fcntl")) {
        let own = files.iter().find(|it| it.is_anonymous && it.unit == Some(handler.unit));
        let Some(fd) = own.map(|file| file.resource(writer)) else { continue };
        for case in handler.cases.iter().filter(|it| it.label.starts_with("F_")) {
            if let Some(command) = writer.constant(handler.unit, &case.label) {
                let rest = format!("(fd {fd}, command const[{command}], value intptr)");
                writer.call("fcntl", &case.label, rest);
            }
        }
    }
}

/// Describes one variant of a system call. `command` has the index of the command parameter, its
/// constant, and the filter for its code.
fn variant<'a>(
    name: &str,
    function: &'a Definition,
    command: Option<(usize, String, CommandFilter<'a, '_>)>,
    files: &[File<'a>],
    writer: &mut Writer<'a>,
) {
    let (source, only) = (writer.source, command.as_ref().map(|it| it.2));
    let code: Vec<Scoped<'_>> = match only {
        None => source.called(function.whole(), SEARCH_DEPTH),
        Some(only) => {
            let cases = only
                .command
                .names
                .iter()
                .flat_map(|(it, _)| it.cases.iter().map(move |case| (*it, case)));
            let own = cases.filter(|(_, case)| case.label == only.label);
            own.flat_map(|(it, case)| source.called((it, &case.code), SEARCH_DEPTH)).collect()
        }
    };
    writer.outputs = Outputs::of(&code);
    let mut parameters = Vec::new();
    for (at, parameter) in function.parameters.iter().enumerate() {
        let flow = Flow::of(source, function, parameter, only);
        let is_used = |(_, call, _): &(_, &super::source::Invocation, _)| {
            let callee = source.find(function.unit, &call.callee);
            only.is_none_or(|only| {
                only.command
                    .names
                    .iter()
                    .all(|(it, _)| callee.is_none_or(|callee| !std::ptr::eq(*it, callee)))
            })
        };
        let kind = match &command {
            Some((own, constant, _)) if *own == at => Kind::Integer(format!("const[{constant}]")),
            // Many commands require their unused parameters to be zero.
            Some((own, ..)) if at > *own && !flow.uses.iter().any(is_used) => {
                Kind::Integer("intptr[0:1]".into())
            }
            _ => flow.kind(writer),
        };
        parameters.push((field_name(&parameter.name), kind));
    }
    // If the target, or else the call's own C file, creates exactly one kind of file, a descriptor
    // in the first parameter is of that kind.
    let mut own = Vec::from_iter(files.iter().filter(|file| file.is_anonymous && !file.is_mounted));
    if own.len() > 1 {
        own.retain(|file| file.unit == Some(function.unit));
    }
    let takes_file = matches!(parameters.first(), Some((_, Kind::Integer(ty))) if ty == "fd");
    if let (true, [file]) = (takes_file, &own[..]) {
        parameters[0].1 = Kind::Integer(file.resource(writer));
    }
    let label = only.map_or("", |only| only.label);
    let makes = writer.outputs.allocates_id && only.is_some()
        || RETURNS_ID.is_match(if label.is_empty() { name } else { label });
    let result =
        if takes_file && only.is_none() { None } else { installed_file(files, &code, writer) };
    // A call that makes two descriptors, such as `pipe`, stores them in an array.
    let is_array = |(name, kind): &&mut (String, Kind)| {
        name == "fildes" && matches!(kind, Kind::Pointer { .. })
    };
    let result = match (parameters.iter_mut().find(is_array), result) {
        (Some((_, kind)), Some(made)) => {
            *kind = Kind::Integer(format!("ptr[out, array[{made}, 2]]"));
            None
        }
        (_, result) => result,
    };
    let result = result.or_else(|| makes.then(|| writer.handle()));
    let rest = format!("({}) {}", format_parameters(&parameters), result.unwrap_or_default());
    writer.call(name, label, rest.trim_end().into());
}

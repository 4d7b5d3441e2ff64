//! Describes each file's ioctl commands and their arguments.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use regex::Regex;

use super::{
    dwarf::CType,
    files::{File, installed_file},
    flow::{CommandFilter, Flow},
    regex,
    source::{Definition, Scoped, UnitId},
    types::{BYTES, Writer},
    usage::{ALLOCATES_ID, Outputs},
};

/// Matches `_IOW(...)` and the like, or a subsystem's wrapper macro. The last argument is the type.
static ENCODED: LazyLock<Regex> =
    LazyLock::new(|| regex(r"^\(?\w*_IO(?:C|(W?R?)\w*?)\((?:.*,)?\s*([^,]*)\)$"));

/// How many calls deep from the handler to search for a command's code.
const SEARCH_DEPTH: usize = 3;

/// An ioctl command: the unit that names it, and the code that handles it if that is known.
struct Command<'a> {
    unit: UnitId,
    code: Vec<Scoped<'a>>,
}

pub(super) fn describe<'a>(files: &[File<'a>], writer: &mut Writer<'a>) {
    for file in files {
        if let Some(handler) = file.on_ioctl {
            describe_handler(handler, &file.resource(writer), files, writer);
        }
    }
}

pub(super) fn describe_handler<'a>(
    handler: &'a Definition,
    fd: &str,
    files: &[File<'a>],
    writer: &mut Writer<'a>,
) {
    let [.., command, argument] = &handler.parameters[..] else { return };
    let flow = Flow::of(writer.source, handler, command, None);
    let dispatchers: Vec<_> =
        flow.names.iter().map(|(it, name)| (*it, name.name.as_str())).collect();
    let commands = commands(handler, &dispatchers, writer);
    let common: Vec<Scoped<'_>> = dispatchers.iter().map(|(it, _)| (*it, &it.common)).collect();
    if commands.is_empty() {
        // No command was found, but the fuzzer may still learn some from the kernel's comparisons.
        let rest = format!("(fd {fd}, command int32, argument buffer[inout])");
        writer.call("ioctl", fd.trim_start_matches("fd_"), rest);
    }
    for (label, command) in commands {
        writer.outputs = Outputs::of(&command.code);
        let mut arguments = arguments(&label, &command, &common, writer);
        let only = CommandFilter { command: &flow, label: &label };
        let value = Flow::of(writer.source, handler, argument, Some(only));
        if value.is_descriptor() {
            arguments = vec![("", "fd".into())];
        } else if is_used_as_number(&value, &command)
            && arguments.iter().all(|(_, ty)| ty.starts_with("ptr"))
        {
            let tested = value.constants().map(|(function, it)| (function.unit, it.to_owned()));
            let flags = writer.flags_of(&format!("{label}_value"), tested.collect(), "intptr");
            arguments.push(("_value", flags.unwrap_or("intptr".into())));
        }
        let Some(constant) = writer.constant(command.unit, &label) else { continue };
        let result = installed_file(files, &command.code, writer)
            .or_else(|| writer.outputs.allocates_id.then(|| writer.handle()));
        for (suffix, argument) in arguments {
            let rest = format!("(fd {fd}, command const[{constant}], argument {argument})");
            // If the call writes to its argument, the new handle is more likely there than in the
            // return value.
            let result =
                result.as_ref().filter(|it| it.starts_with("fd") || !argument.contains("out,"));
            let rest = result.map_or(rest.clone(), |result| format!("{rest} {result}"));
            writer.call("ioctl", &format!("{label}{suffix}"), rest);
        }
    }
}

/// Whether a command's own code names the argument as an integer, and never reads user memory. Such
/// a command takes a value, even if the handler copies a struct for other commands.
fn is_used_as_number(argument: &Flow<'_>, command: &Command<'_>) -> bool {
    let Some((function, code)) = command.code.first() else { return false };
    let is_named = argument.names.iter().any(|(owner, variable)| {
        std::ptr::eq(*owner, *function)
            && variable.pointers == 0
            && code.names.contains(&variable.name)
    });
    is_named && !code.text.contains("_user") && !code.text.contains("*)")
}

fn commands<'a>(
    handler: &'a Definition,
    dispatchers: &[(&Definition, &str)],
    writer: &mut Writer<'a>,
) -> BTreeMap<String, Command<'a>> {
    let (source, mut commands) = (writer.source, BTreeMap::new());
    let mut is_encoded = |unit, name: &str| {
        let looks_so = name.starts_with(|c: char| c.is_ascii_uppercase());
        looks_so && writer.compiler.expansion(unit, name).is_some_and(|it| ENCODED.is_match(it))
    };
    let reached = source.reach(handler.whole(), SEARCH_DEPTH);
    for (function, _) in &reached {
        let is_command = |subject: &str| {
            dispatchers
                .iter()
                .any(|(it, parameter)| it.name == function.name && *parameter == subject)
        };
        for case in &function.cases {
            if is_command(&case.subject) || is_encoded(function.unit, &case.label) {
                let new = Command { unit: function.unit, code: Vec::new() };
                let command = commands.entry(case.label.clone()).or_insert(new);
                command.code.extend(source.reach((function, &case.code), SEARCH_DEPTH));
            }
        }
    }
    // Add the commands that have no `case`, because they are in a table or tested in another way.
    for (scope, code) in reached {
        for name in code.names.iter().filter(|name| is_encoded(scope.unit, name)) {
            commands.entry(name.clone()).or_insert(Command { unit: scope.unit, code: Vec::new() });
        }
    }
    commands
}

/// The type of the first variable that `code` fills from user memory.
pub(super) fn copied_type(code: &[Scoped<'_>], writer: &mut Writer<'_>) -> Option<Arc<CType>> {
    let (scope, variable) = code.iter().find_map(|(scope, code)| {
        let mut copies = code.calls.iter().filter(|call| {
            ["copy_from_user", "copy_struct_from_user", "get_user"].contains(&call.callee.as_str())
        });
        copies.find_map(|it| {
            Some((scope, scope.variable(it.arguments.first()?.trim_start_matches('&'))?))
        })
    })?;
    writer.compiler.ty(scope.unit, &variable.ty)
}

/// Returns each likely type of the argument, with a suffix for the call's name. A command's
/// encoding often misleads: many declare `int` but take the value itself, or a struct.
fn arguments(
    label: &str,
    command: &Command<'_>,
    common: &[Scoped<'_>],
    writer: &mut Writer<'_>,
) -> Vec<(&'static str, String)> {
    let expansion = writer.compiler.expansion(command.unit, label).unwrap_or_default().to_owned();
    let encoded = ENCODED.captures(&expansion);
    let encoded = encoded.as_ref().and_then(|it| Some((it.get(1)?.as_str(), it.get(2)?.as_str())));
    let encoded = encoded.filter(|(way, _)| !way.is_empty());
    let declared = encoded.and_then(|(_, ty)| writer.compiler.ty(command.unit, ty));
    let declared =
        declared.map(|ty| if let CType::Pointer(_) = *ty { Arc::new(CType::Void) } else { ty });
    // Many handlers copy one request struct for all commands, before they switch on the command.
    let copied = copied_type(&command.code, writer).or_else(|| copied_type(common, writer));
    let mut calls = command.code.iter().flat_map(|(_, code)| &code.calls);
    let uses_user_memory = calls.any(|call| call.callee.contains("_user"));
    let is_record = |ty: &Arc<CType>| matches!(**ty, CType::Record(_) | CType::Array(..));
    let types = || declared.iter().chain(&copied);
    let direction = match encoded {
        Some(("W", _)) => "in",
        Some(("R", _)) if copied.is_none() => "out",
        _ => "inout",
    };
    if let Some(ty) = types().find(|ty| is_record(ty)) {
        let by_pointer = ("", format!("ptr[{direction}, {}]", writer.convert(ty, label)));
        let is_sure = encoded.is_some() || uses_user_memory;
        return [by_pointer]
            .into_iter()
            .chain((!is_sure).then(|| ("_value", "intptr".into())))
            .collect();
    }

    let allocates_ids = writer
        .source
        .definitions()
        .flat_map(|it| &it.code.calls)
        .any(|it| ALLOCATES_ID.is_match(&it.callee));
    let has_handles = allocates_ids || !writer.source.usage.keys.is_empty();
    let mut integer = |plain: &str| match has_handles && plain != "int16" && plain != "int64" {
        true => writer.handle(),
        false => plain.to_owned(),
    };
    let pointee = match types().next().map(|ty| &**ty) {
        Some(CType::Integer(size @ (2 | 4 | 8))) => integer(&format!("int{}", size * 8)),
        _ => BYTES.into(),
    };
    let by_pointer = format!("ptr[{direction}, {pointee}]");
    if uses_user_memory {
        vec![("", by_pointer)]
    } else if encoded.is_none() && copied.is_none() && !command.code.is_empty() {
        vec![("", integer("intptr"))]
    } else {
        vec![("", by_pointer), ("_value", integer("intptr"))]
    }
}

//! Describes io_uring requests, which reach the kernel through shared memory rather than arguments.
//!
//! Every operation and its fields come from the source. `requests.txt` adds well-formed requests
//! for the long-established operations, because derived ones seldom pass all of their checks.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    dwarf::CType,
    files::File,
    fixed_text,
    parameters::{iovec_array, short_time},
    source::{SYSCALL_PREFIX, Scoped, Source, UnitId},
    types::{BYTES, Shape, Writer},
};

const SEARCH_DEPTH: usize = 3;
const OPERATION: &str = "IORING_OP_";

/// An integer field at any nesting depth in `struct io_uring_sqe`.
struct Leaf {
    name: String,
    offset: u64,
    size: u64,
}

fn leaves(ty: &CType, name: Option<&String>, offset: u64, into: &mut Vec<Leaf>) {
    match (ty, name) {
        (CType::Integer(size), Some(name)) => {
            into.push(Leaf { name: name.clone(), offset, size: *size })
        }
        (CType::Record(record), _) => {
            record
                .members
                .iter()
                .for_each(|it| leaves(&it.ty, it.name.as_ref(), offset + it.offset, into));
        }
        _ => {}
    }
}

/// Finds the code that prepares each operation, in a table of operations or, in old trees, a
/// `switch`.
fn operations(source: &Source) -> BTreeMap<&str, (UnitId, Vec<Scoped<'_>>)> {
    let mut operations: BTreeMap<&str, (UnitId, Vec<Scoped<'_>>)> = BTreeMap::new();
    for definition in source.definitions() {
        let mut add = |label, start| {
            operations
                .entry(label)
                .or_insert((definition.unit, Vec::new()))
                .1
                .extend(source.called(start, SEARCH_DEPTH));
        };
        let mut label = None;
        for (member, value) in &definition.members {
            if member.starts_with('[') {
                label =
                    Some(member.trim_matches(['[', ']'])).filter(|it| it.starts_with(OPERATION));
            } else if let (Some(label), "prep") = (label, member.as_str()) {
                source
                    .find(definition.unit, value)
                    .into_iter()
                    .for_each(|it| add(label, it.whole()));
            }
        }
        let cases = definition.cases.iter().filter(|it| it.label.starts_with(OPERATION));
        cases
            .filter(|_| definition.name.ends_with("req_prep"))
            .for_each(|it| add(&it.label, (definition, &it.code)));
    }
    operations
}

pub(super) fn describe(files: &[File<'_>], writer: &mut Writer<'_>) {
    let source = writer.source;
    let Some(setup) = source.find(0, &format!("{SYSCALL_PREFIX}io_uring_setup")) else { return };
    let [parameters, request] = ["struct io_uring_params", "struct io_uring_sqe"]
        .map(|it| writer.compiler.ty(setup.unit, it));
    let (Some(parameters), Some(request)) = (parameters, request) else { return };
    let fd =
        files.iter().find(|file| file.is_anonymous).map_or("fd".into(), |it| it.resource(writer));
    let [ring, queue] =
        ["ring_address", "queue_address"].map(|name| writer.resource(name, "int64"));
    writer.outputs = Default::default();
    let parameters = writer.convert(&parameters, "parameters");
    let rest = format!(
        "(entries intptr[1:16], parameters ptr[inout, {parameters}], ring ptr[out, {ring}], queue ptr[out, {queue}]) {fd}"
    );
    writer.pseudo_call("syz_io_uring_setup", "", rest);
    writer.pseudo_call("syz_io_uring_complete", "", format!("(ring {ring})"));
    let rest = format!(
        "(fd {fd}, submit const[16], complete intptr[0:1], flags intptr[0:3], a const[0], b const[0])"
    );
    writer.call("io_uring_enter", "submit", rest);

    let maps = format!("{:#x}", abaci_vm::DATA + abaci_vm::DATA_SIZE);
    let text = include_str!("requests.txt").replace("RING_FD", &fd).replace("FIRST_PAGE", &maps);
    fixed_text::describe(&text, setup.unit, writer);

    let mut fields = Vec::new();
    leaves(&request, None, 0, &mut fields);
    for (label, (unit, code)) in operations(source) {
        let Some(opcode) = writer.constant(unit, label) else { continue };
        let reads = code.iter().flat_map(|(_, code)| &code.calls);
        let reads = reads.filter(|it| it.callee == "READ_ONCE" || it.callee == "u64_to_user_ptr");
        let read: BTreeSet<&str> =
            reads.filter_map(|it| it.arguments.first()?.strip_prefix("sqe->")).collect();
        let (mut members, mut end) = (Vec::new(), 0);
        let gap = |from: u64, to: u64| {
            (to > from)
                .then(|| (format!("gap{from}"), format!("array[const[0, int8], {}]", to - from)))
        };
        for Leaf { name, offset, size } in &fields {
            let plain = format!("int{}", size * 8);
            let ty = match name.as_str() {
                _ if *offset < end => continue,
                "opcode" => format!("const[{opcode}, int8]"),
                "flags" => format!(
                    "flags[{}, int8]",
                    writer
                        .set("single_bits", &[0, 1, 2, 4, 8, 16, 32, 64].map(|it| it.to_string()))
                ),
                "user_data" => "int64[0:3]".into(),
                "fd" => "fd".into(),
                // The kernel refuses a request that sets a field which its operation does not read.
                name if !read.contains(name) => continue,
                name if name.contains("fd") && *size == 4 => "fd".into(),
                name if *size == 8 && (name.starts_with("addr") || name.ends_with("val")) => {
                    address(label, &code, writer)
                }
                name if name.contains("flags") || name == "ioprio" => {
                    let tests = code
                        .iter()
                        .flat_map(|(it, _)| it.tests.iter().map(move |test| (it.unit, test)));
                    let own = tests.filter(|(_, (subject, _))| {
                        subject.contains("flags")
                            && !subject.starts_with("req->")
                            && !subject.contains("ctx->")
                    });
                    let constants =
                        own.map(|(unit, (_, constant))| (unit, constant.clone())).collect();
                    writer.flags_of(&format!("{label}_flags"), constants, &plain).unwrap_or(plain)
                }
                _ => plain,
            };
            members.extend(gap(end, *offset));
            members.push((name.clone(), ty));
            end = offset + size;
        }
        members.extend(gap(end, request.size()));
        let request = writer.record(&format!("{label}_request"), Shape::Struct, &members);
        writer.pseudo_call(
            "syz_io_uring_submit",
            label,
            format!("(ring {ring}, queue {queue}, request ptr[in, {request}])"),
        );
    }
}

/// Declares a union for an address field: a plain number, or a pointer to one of the types that the
/// operation reads from user memory.
fn address(label: &str, code: &[Scoped<'_>], writer: &mut Writer<'_>) -> String {
    let mentions =
        |word: &str| code.iter().flat_map(|(_, code)| &code.names).any(|name| name.contains(word));
    let mut targets = vec![BYTES.to_owned()];
    targets.extend(mentions("getname").then(|| "filename".into()));
    targets.extend(mentions("iovec").then(|| iovec_array(writer)));
    targets.extend(mentions("timespec").then(|| short_time(writer)));
    if mentions("msghdr") {
        let buffers = format!("ptr64[in, {}]", iovec_array(writer));
        let fields = [
            ("name", "array[const[0, int64], 2]"),
            ("buffers", &buffers),
            ("count", "len[buffers, int64]"),
            ("control", "array[const[0, int64], 3]"),
        ];
        targets.push(writer.fixed_record("user_message", &fields));
    }
    let pointers = targets.iter().map(|target| format!("ptr64[in, {target}]"));
    let options =
        pointers.chain(["int64".into()]).enumerate().map(|(at, ty)| (format!("option{at}"), ty));
    writer.record(&format!("{label}_address"), Shape::Union(Some(8)), &options.collect::<Vec<_>>())
}
